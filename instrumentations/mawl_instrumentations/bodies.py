"""Follows a reply that the app reads after the `openai` or `anthropic` client has returned it.

Streams, their helpers and raw responses all draw on one HTTP response. Watching that, rather than
wrapping each of them, leaves the app with the very objects that the client made.
"""

from __future__ import annotations

import json
import weakref
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from contextlib import aclosing, closing, suppress
from functools import partial
from typing import Any, Protocol

from mawl import gate
from mawl.gate import contained
from mawl_instrumentations import aws_events

Json = dict[str, Any]


class Request(Protocol):
    streamed: bool

    def fold(self, reply: Json, event: Json) -> bool:
        """Add a stream's event to the reply so far, and say whether the reply is now whole."""

    def skim(self, reply: Json, event: Json) -> bool:
        """The same, for only its model and usage."""


class _Reply:
    """Put together from a body's bytes. Ends the call when it is whole, or when it never will be.

    Each read of the body goes inside its `with` block.
    """

    def __init__(self, call: Request, passage: gate.Passage, content_type: str) -> None:
        self._call, self._passage = call, passage
        self._fold = call.fold if passage.own_action else call.skim
        self._frames = aws_events.Reader() if content_type == aws_events.CONTENT_TYPE else None
        self._whole: Json = {}
        self._unread: list[bytes] = []
        self._data: list[bytes] = []  # the lines of the event that is arriving
        self._unsent: list[bytes] = []
        self._reading = self._ended = self._is_held = False
        self.on_end: Callable[[], object] = lambda: None

    def __enter__(self) -> None:
        self._reading = True

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        self._reading = False
        if error is not None:
            self._fail(error)

    def add(self, chunk: bytes | None) -> bool:
        """None is the end of the body. Returns whether the call is now to be finished."""
        self._unsent += [chunk] if chunk else []
        if self._ended:
            return False
        done = chunk is None
        with contained("reading a model's reply"):
            if self._frames and chunk:
                chunk = self._frames.as_server_sent(chunk)
            self._unread.append(b"\n\n" if chunk is None else chunk)
            if not self._call.streamed:
                self._whole = _object(b"".join(self._unread)) if done else {}
            elif b"\n" in self._unread[-1]:
                *lines, rest = b"".join(self._unread).split(b"\n")
                self._unread = [rest]
                done = any(self._line(line.rstrip(b"\r")) for line in lines) or done
        return done and self._end()

    def finish(self) -> None:
        self._passage.finish(self._whole)

    async def afinish(self) -> None:
        await self._passage.afinish(self._whole)

    def cleared(self) -> list[bytes]:
        """The chunks that the app may have now."""
        if self._is_held and not self._ended:
            return []
        chunks, self._unsent = self._unsent, []
        return chunks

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
        self._is_held = self._passage.holds_back(event)
        return self._fold(self._whole, event)

    def _fail(self, error: BaseException) -> None:
        if self._end():
            self._passage.fail(error)

    def _end(self) -> bool:
        """False if it has ended already."""
        ended, self._ended = self._ended, True
        self.on_end()
        return not ended


class StreamError(Exception):
    """Recorded, never raised: the provider sent an error in place of the rest of a reply."""


def follow(response: Any, call: Request, passage: gate.Passage) -> None:
    if reply := _follow(response, call, passage, _WATCHERS):
        reply.finish()


async def afollow(response: Any, call: Request, passage: gate.Passage) -> None:
    if reply := _follow(response, call, passage, _ASYNC_WATCHERS):
        await reply.afinish()


def _follow(
    response: Any, call: Request, passage: gate.Passage, watchers: dict[str, Callable[..., Any]]
) -> _Reply | None:
    """Returns the reply if it has been read already."""
    reply = _Reply(call, passage, response.headers.get("content-type", ""))
    with contained("following a model's reply"):
        if response.is_closed:
            return reply if reply.add(response.content) or reply.add(None) else None
        for name, watcher in watchers.items():
            setattr(response, name, partial(watcher, getattr(response, name), reply))
        dropped = weakref.finalize(response, reply.closed)
        dropped.atexit = False
        reply.on_end = partial(_unfollow, dropped, watchers)
    return None


def _unfollow(dropped: weakref.finalize[Any, Any], watchers: Iterable[str]) -> None:
    """The watchers make a reference cycle, which would keep the run's state alive."""
    if alive := dropped.detach():
        for name in watchers:
            if isinstance(vars(alive[0]).get(name), partial):  # unless another library has wrapped it since
                delattr(alive[0], name)


def _read(read: Callable[..., Any], reply: _Reply, *args: Any, **kwargs: Any) -> Iterator[bytes]:
    with closing(read(*args, **kwargs)) as chunks:
        while True:
            with reply:
                chunk = next(chunks, None)
            if reply.add(chunk):
                reply.finish()
            yield from reply.cleared()
            if chunk is None:
                return


async def _read_async(
    read: Callable[..., Any], reply: _Reply, *args: Any, **kwargs: Any
) -> AsyncIterator[bytes]:
    async with aclosing(read(*args, **kwargs)) as chunks:
        while True:
            with reply:
                chunk = await anext(chunks, None)
            if reply.add(chunk):
                await reply.afinish()
            for piece in reply.cleared():
                yield piece
            if chunk is None:
                return


def _close(close: Callable[[], Any], reply: _Reply) -> Any:
    reply.closed()
    return close()


_WATCHERS: dict[str, Callable[..., Any]] = {"iter_bytes": _read, "close": _close}
_ASYNC_WATCHERS: dict[str, Callable[..., Any]] = {"aiter_bytes": _read_async, "aclose": _close}


def _object(data: bytes) -> Json:
    """What is no JSON object is the client's to complain of."""
    with suppress(ValueError):
        if isinstance(found := json.loads(data), dict):
            return found
    return {}
