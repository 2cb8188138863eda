"""A manifest's `timeout`."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from concurrent.futures import wait
from typing import TypeVar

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
    try:
        async with asyncio.timeout(seconds if refusal.enforced else None) as deadline:
            result = await proceed()
    except TimeoutError:
        if deadline.expired():
            action.overrule(refusal, after_running=True)
        raise
    if action.is_late:  # in audit mode, or it blocked and so could not be stopped
        action.overrule(refusal, after_running=True)
    return result
