"""A manifest's `timeout`."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import wait
from typing import TypeVar

from mawl.gate.passage import Passage
from mawl.gate.tools import ToolAction
from mawl.gate.waiting import in_background
from mawl.policy.decision import Decision

T = TypeVar("T")


def in_time(passage: Passage, proceed: Callable[[], T]) -> T:
    """Python cannot stop a plain function, so it runs on a thread that is abandoned when its time is up."""
    assert isinstance(passage, ToolAction)
    assert passage.timeout
    seconds, refusal = passage.timeout
    if not refusal.enforced:
        result = proceed()
        _note_if_late(passage, seconds, refusal)
        return result
    work = in_background(proceed)
    if not wait([work], seconds).done:
        passage.overrule(refusal, after_running=True)
    return work.result()


async def await_in_time(passage: Passage, proceed: Callable[[], Awaitable[T]]) -> T:
    assert isinstance(passage, ToolAction)
    assert passage.timeout
    seconds, refusal = passage.timeout
    try:
        async with asyncio.timeout(seconds if refusal.enforced else None) as deadline:
            result = await proceed()
    except TimeoutError:
        if deadline.expired():
            passage.overrule(refusal, after_running=True)
        raise
    _note_if_late(passage, seconds, refusal)
    return result


def _note_if_late(action: ToolAction, seconds: float, refusal: Decision) -> None:
    """For audit mode, which cuts nothing short, and for a coroutine that blocks and so cannot be."""
    if time.monotonic() - action.request.at > seconds:
        action.overrule(refusal, after_running=True)
