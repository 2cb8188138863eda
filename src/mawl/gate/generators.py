"""Keeps an open call current while its generator runs, and collects what that yields.

The call is current only during each step, never between items. So the consumer's spans do not become its
children, and a stream that is abandoned or closed from another task leaves nothing behind.
"""

from __future__ import annotations

import json
import sys
import weakref
from collections.abc import AsyncGenerator, AsyncIterable, Awaitable, Callable, Generator, Iterable
from typing import Any, TypeVar

from mawl._internal.diagnostics import contained, report
from mawl.content import encode
from mawl.gate import interceptors, secrets
from mawl.gate.calls import AgentCall, Call, ToolCall
from mawl.gate.current import Place
from mawl.gate.passage import Passage

T = TypeVar("T")
KEPT_BYTES = 8 * 2**20  # of a stream's items; it may never end


class Collector:
    """Builds a stream's result from its items. By default that is their list, as they were when yielded."""

    def __init__(self) -> None:
        self._items: list[bytes] = []
        self._size = 0

    def add(self, item: Any) -> None:
        if self._size <= KEPT_BYTES:
            self._items.append(encode(item))
            self._size += len(self._items[-1]) + 1

    def result(self) -> Any:
        items = [json.loads(item) for item in self._items]
        if self._size > KEPT_BYTES:
            return [*items, "[stream cut]"]
        return items


class Last(Collector):
    """For a stream whose last item is its whole result."""

    _last: Any = None

    def add(self, item: Any) -> None:
        self._last = item

    def result(self) -> Any:
        return self._last


class Kept(Collector):
    """The items themselves, for a stream that has an end, such as a model's reply."""

    def __init__(self) -> None:
        self._kept: list[Any] = []

    def add(self, item: Any) -> None:
        self._kept.append(item)

    def result(self) -> Any:
        return self._kept


class Steps(Place):
    """Swaps the stream's context in for each step, and keeps what the step made of it for the next."""

    def __init__(
        self, call: Call, passage: Passage, collector: Collector | None, whole: bool = False
    ) -> None:
        self._passage, self._whole = passage, whole
        self._collector = collector or Collector()
        self._secrets = call.secrets if isinstance(call, ToolCall) else None
        action = passage.own_action
        self._record = (
            action.replay_record if action and collector is None and not isinstance(call, AgentCall) else None
        )
        if self._record:
            self._record.streaming()
        if action and not whole:
            for interceptor in interceptors.installed:
                interceptor.streaming(action)
        with passage.active():
            super().__init__()

    def passed(self, item: T) -> T:
        if self._secrets:
            item = secrets.conceal(item, self._secrets)
        self._passage.saw(item, self._whole)
        try:
            self._collector.add(item)
            if self._record:
                self._record.item(item)
        except Exception as error:
            report("reading a stream", error)
        return item

    def result(self) -> Any:
        with contained("reading a stream"):
            return self._collector.result()
        return None

    def finish(self, returned: object) -> Any:
        if returned is not None and self._record:
            self._record.fields["returned"] = True
        result = self._passage.finish(self.result() if returned is None else returned)
        return None if returned is None else result


def drive(
    call: Call, passage: Passage, proceed: Callable[[], Iterable[T]], collector: Collector | None
) -> Generator[T, Any, Any]:
    steps = Steps(call, passage, collector)
    try:
        with steps:
            found = passage.substitute()
            source: Any = iter(found.result if found else proceed())
        resume, given = getattr(source, "send", lambda _: next(source)), None
        send, held = resume, list[T]()
        while True:
            try:
                with steps:
                    item = resume(given)
            except StopIteration as stop:
                returned = steps.finish(stop.value)
                yield from held
                return returned
            cleared = False
            try:
                item, cleared = steps.passed(item), True
                resume, given = send, None
                if passage.holds_back(item):
                    held.append(item)
                else:
                    given = yield item
            except BaseException as thrown:
                if not hasattr(source, "throw"):
                    raise
                if isinstance(thrown, GeneratorExit) or not cleared:
                    with steps:
                        source.close()
                    raise
                resume, given = source.throw, thrown
    except BaseException as error:
        if (raised := passage.fail(error)) is not error:
            raise raised from None
        del raised  # its traceback holds this frame, and the cycle would hold the call's arguments
        raise


async def adrive(
    call: Call,
    passage: Passage | Callable[[], Awaitable[Passage]],
    proceed: Callable[[], AsyncIterable[T]],
    collector: Collector | None,
) -> AsyncGenerator[T, Any]:
    """`passage` may be a function that opens the call, since async generators have no `yield from`."""
    if not isinstance(passage, Passage):
        passage = await passage()
    steps = Steps(call, passage, collector)
    try:
        with steps:
            found = await passage.asubstitute()
            source: Any = replayed(found.result) if found else aiter(proceed())
        step, held = first_step(source), list[T]()
        while True:
            try:
                with steps:
                    item = await step
            except StopAsyncIteration:
                await passage.afinish(steps.result())
                for item in held:
                    yield item
                return
            cleared = False
            try:
                item, cleared = steps.passed(item), True
                given = None
                if passage.holds_back(item):
                    held.append(item)
                else:
                    given = yield item
                step = anext(source) if given is None else source.asend(given)
            except BaseException as thrown:
                if not hasattr(source, "athrow"):
                    raise
                if isinstance(thrown, GeneratorExit) or not cleared:
                    with steps:
                        await source.aclose()
                    raise
                step = source.athrow(thrown)
    except BaseException as error:
        if (raised := passage.fail(error)) is not error:
            raise raised from None
        del raised  # its traceback holds this frame, and the cycle would hold the call's arguments
        raise


def continued(call: Call, passage: Passage, source: Any, collector: Collector | None = None) -> Any:
    """Keep a call open over the generator that it has returned, since that is where its work is."""
    wrap: Any = adrive if isinstance(source, AsyncGenerator) else drive
    # One that is never started runs no code, so nothing else would end its span.
    wrapper = wrap(call, passage, lambda: unstarted.detach() and source, collector)
    unstarted: weakref.finalize[Any, Any] = weakref.finalize(wrapper, passage.fail, GeneratorExit())
    return wrapper


def first_step(source: Any) -> Any:
    """Start an async generator that its wrapper will close, hidden from the event loop, which would too."""
    hooks = sys.get_asyncgen_hooks()
    sys.set_asyncgen_hooks(None, lambda _: None)
    try:
        return anext(source)
    finally:
        sys.set_asyncgen_hooks(*hooks)


async def replayed(items: Iterable[T]) -> AsyncGenerator[T, None]:
    for item in items:
        yield item
