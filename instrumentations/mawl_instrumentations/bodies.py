"""Follows a reply that the app reads after the `openai` or `anthropic` client has returned it.

Streams, their helpers and raw responses all draw on one HTTP response. Watching that, rather than
wrapping each of them, leaves the app with the very objects that the client made.
"""

from __future__ import annotations

import json
import weakref
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import aclosing, closing, contextmanager, suppress
from functools import partial
from typing import Any, Protocol

from mawl import gate
from mawl.diagnostics import contained

Json = dict[str, Any]


class Request(Protocol):
    streamed: bool

    def fold(self, reply: Json, event: Json) -> bool:
        """Add a stream's event to the reply so far, and say whether the reply is now whole."""


class Reply:
    """Put together from a body's bytes. Ends the call when it is whole, or when it never will be."""

    def __init__(self, call: Request, passage: gate.Passage) -> None:
        self._call, self._passage = call, passage
        self._whole: Json = {}
        self._unread: list[bytes] = []
        self._data: list[bytes] = []  # the lines of the event that is arriving
        self._reading = self._ended = False

    @contextmanager
    def reading(self) -> Iterator[None]:
        self._reading = True
        try:
            yield
        except BaseException as error:
            self._fail(error)
            raise
        finally:
            self._reading = False

    def add(self, chunk: bytes | None) -> None:
        """None is the end of the body."""
        if self._ended:
            return
        done = chunk is None
        with contained("reading a model's reply"):
            self._unread.append(b"\n\n" if chunk is None else chunk)
            if not self._call.streamed:
                self._whole = _object(b"".join(self._unread)) if done else {}
            elif b"\n" in self._unread[-1]:
                *lines, rest = b"".join(self._unread).split(b"\n")
                self._unread = [rest]
                done = any(self._line(line.rstrip(b"\r")) for line in lines) or done
        if done and not self._ended:
            self._ended = True
            self._passage.finish(self._whole)

    def closed(self) -> None:
        # A response also closes itself during its last read, before it hands over the last bytes.
        if not self._reading:
            self._fail(GeneratorExit())

    def _line(self, line: bytes) -> bool:
        if line.startswith(b"data:"):
            self._data.append(line[5:].strip())
        if line or not self._data:
            return False
        data, self._data = b"\n".join(self._data), []
        if data.startswith(b"[DONE]"):
            return True
        event = _object(data)
        if event.get("error") or event.get("type") == "error":
            self._fail(StreamError())
            return True
        return self._call.fold(self._whole, event)

    def _fail(self, error: BaseException) -> None:
        if not self._ended:
            self._ended = True
            self._passage.fail(error)


class StreamError(Exception):
    """Recorded, never raised: the provider sent an error in place of the rest of a reply."""


def follow(response: Any, reply: Reply, *, asynchronous: bool) -> None:
    if response.is_closed:  # it has been read already
        reply.add(response.content)
        reply.add(None)
        return
    weakref.finalize(response, reply.closed).atexit = False  # it may be dropped unread
    if asynchronous:
        response.aiter_bytes = partial(_read_async, response.aiter_bytes, reply)
        response.aclose = partial(_close, response.aclose, reply)
    else:
        response.iter_bytes = partial(_read, response.iter_bytes, reply)
        response.close = partial(_close, response.close, reply)


def _read(read: Callable[..., Any], reply: Reply, *args: Any, **kwargs: Any) -> Iterator[bytes]:
    with closing(read(*args, **kwargs)) as chunks:
        while True:
            with reply.reading():
                chunk = next(chunks, None)
            reply.add(chunk)
            if chunk is None:
                return
            yield chunk


async def _read_async(
    read: Callable[..., Any], reply: Reply, *args: Any, **kwargs: Any
) -> AsyncIterator[bytes]:
    async with aclosing(read(*args, **kwargs)) as chunks:
        while True:
            with reply.reading():
                chunk = await anext(chunks, None)
            reply.add(chunk)
            if chunk is None:
                return
            yield chunk


def _close(close: Callable[[], Any], reply: Reply) -> Any:
    reply.closed()
    return close()


def _object(data: bytes) -> Json:
    """What is no JSON object is the client's to complain of."""
    with suppress(ValueError):
        if isinstance(found := json.loads(data), dict):
            return found
    return {}
