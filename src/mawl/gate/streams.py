"""The ways through the gate for calls whose results come piece by piece."""

from __future__ import annotations

from collections.abc import AsyncGenerator, AsyncIterable, Callable, Generator, Iterable
from functools import partial
from typing import Any, TypeVar

from mawl.gate import path, timeouts
from mawl.gate.calls import Call
from mawl.gate.generators import Collector, Last, Steps, adrive, drive, first_step, replayed
from mawl.gate.passage import OFF, Passage

T = TypeVar("T")


def stream(
    call: Call,
    proceed: Callable[[], Iterable[T]],
    collector: Collector | None = None,
    passage: Passage | None = None,
    *,
    at: Passage = OFF,
) -> Generator[T, Any, Any]:
    """Take a generator through the gate. It is decided at its first step, unless it has its `passage`.

    `at` is the `Position` where the call belongs, if that is not where it is iterated.
    """
    with at.active():
        passage = passage or path.begin(call)
    return (yield from drive(call, passage, proceed, collector))


def astream(
    call: Call,
    proceed: Callable[[], AsyncIterable[T]],
    collector: Collector | None = None,
    passage: Passage | None = None,
    *,
    at: Passage = OFF,
) -> AsyncGenerator[T, Any]:
    """As `stream`, for an async generator."""

    async def begin() -> Passage:
        with at.active():
            return await path.abegin(call)

    return adrive(call, passage or begin, proceed, collector)


async def aprogress(
    call: Call, proceed: Callable[[], AsyncGenerator[T, Any]], is_result: Callable[[T], bool]
) -> AsyncGenerator[T, None]:
    """For a generator that reports its progress and then yields its result, which is treated as by `arun`."""
    passage = OFF
    try:
        passage = await path.abegin(call)
        steps = Steps(call, passage, Last(), whole=True)
        with steps:
            found = await passage.asubstitute()
            source = replayed([found.result]) if found else proceed()
        try:
            while True:
                with steps:
                    step = partial(first_step, source)
                    item = await (timeouts.await_in_time(passage.action, step) if passage.timeout else step())
                if is_result(item):
                    break
                yield steps.passed(item)
        finally:
            with steps:
                await source.aclose()
        result = passage.finish(item)
    except BaseException as error:
        result = path.refuse(call, passage.fail(error))
    yield result
