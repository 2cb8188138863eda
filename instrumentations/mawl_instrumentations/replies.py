"""Follows a model call whose client opens a stream at once, and hands it to the app to read later."""

from __future__ import annotations

import weakref
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

import wrapt

from mawl import gate


@gate.contextmanager
def sending(passage: gate.Passage) -> Iterator[None]:
    """A block in which the call is current, and which ends it if it raises."""
    try:
        with passage.active():
            yield
    except BaseException as error:
        passage.fail(error)
        raise


class Stream(wrapt.ObjectProxy):  # type: ignore[type-arg]
    """The client's own stream. Its call ends when it has been read, or is closed or dropped.

    `add` is given each item, and says whether that was the last. `result` then gives the whole reply.
    """

    def __init__(
        self, stream: Any, passage: gate.Passage, add: Callable[[Any], bool], result: Callable[[], Any]
    ) -> None:
        super().__init__(stream)
        self._self_passage, self._self_add, self._self_result = passage, add, result
        self._self_items: Any = None
        self._self_unsent: deque[Any] = deque()
        self._self_is_held = False
        self._self_open = weakref.finalize(self, passage.fail, GeneratorExit())
        self._self_open.atexit = False

    def __getattr__(self, name: str) -> Any:
        found = super().__getattr__(name)
        if name not in ("close", "aclose"):
            return found
        return lambda: (self._self_open(), found())[1]

    def _took(self, item: Any) -> tuple[gate.Passage, Any] | None:
        """None is the end of the stream. Returns the call and its result, if it is now to be finished."""
        passage, done = self._self_passage, item is None
        self._self_unsent.append(item)
        with gate.contained("reading a model's reply"):
            self._self_is_held = not done and passage.holds_back(item)
            done = done or self._self_add(item)
        if not (done and self._self_open.detach()):
            return None
        self._self_passage, self._self_is_held = gate.Passage(), False
        with gate.contained("reading a model's reply"):
            return passage, self._self_result()
        return passage, None

    @gate.contextmanager
    def _refusing(self) -> Iterator[None]:
        """Nothing is left to read of a reply that has been refused."""
        try:
            yield
        except BaseException:
            self._self_unsent.clear()
            raise


class SyncStream(Stream):
    def __iter__(self) -> Any:
        return self

    def __next__(self) -> Any:
        while self._self_is_held or not self._self_unsent:
            with sending(self._self_passage):
                self._self_items = self._self_items or iter(self.__wrapped__)
                item = next(self._self_items, None)
            if whole := self._took(item):
                with self._refusing():
                    whole[0].finish(whole[1])
        if (item := self._self_unsent.popleft()) is None:
            raise StopIteration
        return item


class AsyncStream(Stream):
    def __aiter__(self) -> Any:
        return self

    async def __anext__(self) -> Any:
        while self._self_is_held or not self._self_unsent:
            with sending(self._self_passage):
                self._self_items = self._self_items or aiter(self.__wrapped__)
                item = await anext(self._self_items, None)
            if whole := self._took(item):
                with self._refusing():
                    await whole[0].afinish(whole[1])
        if (item := self._self_unsent.popleft()) is None:
            raise StopAsyncIteration
        return item


class Replayed:
    """A recorded stream, to be read in either way."""

    def __init__(self, items: Iterator[Any]) -> None:
        self._items = items

    def __iter__(self) -> Iterator[Any]:
        return self._items

    def __aiter__(self) -> Any:
        return self

    async def __anext__(self) -> Any:
        for item in self._items:
            return item
        raise StopAsyncIteration

    def close(self) -> None:
        pass

    async def aclose(self) -> None:
        pass
