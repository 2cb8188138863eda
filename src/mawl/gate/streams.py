"""Calls whose results come piece by piece.

The call is current only while its generator runs, never between items. So the consumer's spans do not
become its children, and a stream that is abandoned or closed from another task leaves nothing behind.
"""

from __future__ import annotations

import json
import sys
import weakref
from collections.abc import AsyncGenerator, AsyncIterable, Callable, Generator, Iterable
from functools import partial
from typing import Any, TypeVar

from opentelemetry import context

from mawl.content import encode
from mawl.diagnostics import contained
from mawl.gate import interceptors, path, runtime, secrets, timeouts
from mawl.gate.calls import AgentCall, Call, ToolCall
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


class _Steps:
    """Swaps the stream's context in for each step, and keeps what the step made of it for the next."""

    def __init__(
        self, call: Call, passage: Passage, collector: Collector | None, whole: bool = False
    ) -> None:
        self._passage = passage
        self._collector = collector or Collector()
        self._secrets = call.secrets if isinstance(call, ToolCall) else None
        self._tokens: runtime.Tokens | None = None
        self._tape = passage.tape if collector is None and not isinstance(call, AgentCall) else None
        if self._tape:
            self._tape.streaming()
        for interceptor in () if whole else interceptors.installed:
            interceptor.streaming(passage)
        with passage.active():
            self._inside = runtime.current.get(), context.get_current()

    def __enter__(self) -> None:
        self._tokens = runtime.enter(*self._inside)

    def __exit__(self, *_: object) -> None:
        self._inside = runtime.current.get(), context.get_current()
        Passage.deactivate(self._tokens)

    def passed(self, item: T) -> T:
        if self._secrets:
            item = secrets.conceal(item, self._secrets)
        self._passage.saw(item)
        with contained("reading a stream"):
            self._collector.add(item)
            if self._tape:
                self._tape.item(item)
        return item

    def finish(self, returned: object = None) -> Any:
        result = returned
        if returned is None:
            with contained("reading a stream"):
                result = self._collector.result()
        elif self._tape:
            self._tape.fields["returned"] = True
        result = self._passage.finish(result)
        return None if returned is None else result


def stream(
    call: Call,
    proceed: Callable[[], Iterable[T]],
    collector: Collector | None = None,
    passage: Passage | None = None,
    *,
    at: Passage = path.OFF,
) -> Generator[T, Any, Any]:
    """Take a generator through the gate. It is decided at its first step, unless it has its `passage`.

    `at` is the `Position` where the call belongs, if that is not where it is iterated.
    """
    with at.active():
        passage = passage or path.begin(call)
    steps = _Steps(call, passage, collector)
    try:
        with steps:
            found = passage.substitute()
            source: Any = iter(found.result if found else proceed())
        resume, given = getattr(source, "send", lambda _: next(source)), None
        send = resume
        while True:
            try:
                with steps:
                    item = resume(given)
            except StopIteration as stop:
                return steps.finish(stop.value)
            cleared = False
            try:
                item, cleared = steps.passed(item), True
                resume, given = send, (yield item)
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


async def astream(
    call: Call,
    proceed: Callable[[], AsyncIterable[T]],
    collector: Collector | None = None,
    passage: Passage | None = None,
    *,
    at: Passage = path.OFF,
) -> AsyncGenerator[T, Any]:
    with at.active():
        passage = passage or await path.abegin(call)
    steps = _Steps(call, passage, collector)
    try:
        with steps:
            found = await passage.asubstitute()
            source: Any = _replayed(found.result) if found else aiter(proceed())
        step = first_step(source)
        while True:
            try:
                with steps:
                    item = await step
            except StopAsyncIteration:
                steps.finish()
                return
            cleared = False
            try:
                item, cleared = steps.passed(item), True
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


async def aprogress(
    call: Call, proceed: Callable[[], AsyncGenerator[T, Any]], is_result: Callable[[T], bool]
) -> AsyncGenerator[T, None]:
    """For a generator that reports its progress and then yields its result, which is treated as by `arun`."""
    passage = path.OFF
    try:
        passage = await path.abegin(call)
        steps = _Steps(call, passage, Last(), whole=True)
        with steps:
            found = await passage.asubstitute()
            source = _replayed([found.result]) if found else proceed()
        try:
            while True:
                with steps:
                    step = partial(first_step, source)
                    item = await (timeouts.await_in_time(passage, step) if passage.timeout else step())
                if is_result(item):
                    break
                yield steps.passed(item)
        finally:
            with steps:
                await source.aclose()
        result = passage.finish(item)
    except BaseException as error:
        result = path._refuse(call, passage.fail(error))
    yield result


def continued(call: Call, passage: Passage, source: Any, collector: Collector | None = None) -> Any:
    """Keep a call open over the generator that it has returned, since that is where its work is."""
    wrap: Any = astream if isinstance(source, AsyncGenerator) else stream
    # One that is never started runs no code, so nothing else would end its span.
    wrapper = wrap(call, lambda: unstarted.detach() and source, collector, passage)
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


async def _replayed(items: Iterable[T]) -> AsyncGenerator[T, None]:
    for item in items:
        yield item
