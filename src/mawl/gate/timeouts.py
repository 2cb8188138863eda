"""A manifest's `timeout`."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from concurrent.futures import wait
from typing import TypeVar

from mawl._internal import event_loop
from mawl._internal.background import in_background
from mawl.gate.tools import ToolAction

T = TypeVar("T")


def in_time(action: object, proceed: Callable[[], T]) -> T:
    """Python cannot stop a plain function, so it runs on a thread that is abandoned when its time is up."""
    assert isinstance(action, ToolAction)
    assert action.timeout
    seconds, refusal = action.timeout
    if not refusal.enforced:  # audit mode cuts nothing short
        result = proceed()
        if action.is_late:
            action.overrule(refusal, after_running=True)
        return result
    work = in_background(proceed)
    if not wait([work], seconds).done:
        action.overrule(refusal, after_running=True)
    return work.result()


async def await_in_time(action: object, proceed: Callable[[], Awaitable[T]]) -> T:
    assert isinstance(action, ToolAction)
    assert action.timeout
    seconds, refusal = action.timeout
    results = await event_loop.within(seconds, proceed) if refusal.enforced else [await proceed()]
    if not results or action.is_late:  # the latter in audit mode, or if it blocked and could not be stopped
        action.overrule(refusal, after_running=True)
    return results[0]
