"""For code that must not block an event loop on a file, a lock or a socket."""

from __future__ import annotations

import asyncio
import sys
import threading
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from functools import partial
from traceback import StackSummary, TracebackException
from typing import Any, TypeVar

T = TypeVar("T")


def on_event_loop() -> bool:
    return asyncio._get_running_loop() is not None or _trio() is not None


def _trio() -> Any:
    """The trio package, if this code is one of its tasks."""
    if (trio := sys.modules.get("trio")) and hasattr(trio, "run"):
        with suppress(RuntimeError):
            trio.lowlevel.current_task()
            return trio
    return None


@contextmanager
def loop_hidden() -> Iterator[None]:
    """For a look at the disk that a decision cannot do without, and that is quicker than a thread's start.

    A detector of blocking calls, as in `langgraph dev`, raises in any that it sees on a running loop.
    """
    loop = asyncio._get_running_loop()
    asyncio._set_running_loop(None)
    try:
        yield
    finally:
        asyncio._set_running_loop(loop)


def running_task() -> int:
    """A number for the task that is running, or else for the thread."""
    if loop := asyncio._get_running_loop():
        return id(asyncio.current_task(loop))
    return id(trio.lowlevel.current_task()) if (trio := _trio()) else threading.get_ident()


async def sleep(seconds: float) -> None:
    await (_trio() or asyncio).sleep(seconds)


async def within(
    seconds: float, work: Callable[[], Awaitable[T]], until: Future[Any] | None = None
) -> list[T]:
    """The result as a list of one, or of none if the work was cancelled: in time, or as `until` was done."""
    if trio := _trio():
        with trio.move_on_after(seconds) as scope:
            if until:
                _when_done(until, scope.cancel)
            return [await work()]
        return []
    try:
        async with asyncio.timeout(seconds) as deadline:
            if until:
                _when_done(until, partial(_expire, deadline))
            return [await work()]
    except TimeoutError:
        if not deadline.expired():  # it is the work's own
            raise
        return []


def _expire(deadline: asyncio.Timeout) -> None:
    with suppress(RuntimeError):  # its block has ended
        deadline.reschedule(0)


async def finished(work: Future[Any]) -> None:
    """Wait for another thread's work, under asyncio or trio. Cancelling the wait leaves the work alone."""
    done = (_trio() or asyncio).Event()
    _when_done(work, done.set)
    await done.wait()


def _when_done(work: Future[Any], call: Callable[[], object]) -> None:
    """Have the running loop call something when another thread's work is done."""
    if trio := _trio():
        schedule = trio.lowlevel.current_trio_token().run_sync_soon
    else:
        schedule = asyncio.get_running_loop().call_soon_threadsafe

    def wake(_: object) -> None:
        with suppress(RuntimeError):  # the loop has closed
            schedule(call)

    work.add_done_callback(wake)


def summarize(error: BaseException) -> TracebackException:
    """An error's text and stack, even if its `__str__` is broken. On an event loop, without source lines."""
    summary = TracebackException.from_exception(error, lookup_lines=False)
    pending = [summary] if on_event_loop() else []
    for one in pending:
        one.stack = StackSummary.from_list([(f.filename, f.lineno or 0, f.name, "") for f in one.stack])
        pending += filter(None, (one.__cause__, one.__context__, *(getattr(one, "exceptions", None) or ())))
    return summary
