"""The exceptions of a workflow run, their messages, and running work concurrently."""

from __future__ import annotations

import asyncio
from collections.abc import Coroutine, Iterable
from typing import Any, TypeVar

from mawl.decisions import PolicyDenied
from mawl.errors import MawlError

T = TypeVar("T")
_LONGEST = 400  # characters of an error's message


class WorkFailed(Exception):
    """An agent or a step did not do its work. The message says why, for a person."""


class RunStopped(Exception):
    """The run must end now. No retry, and nobody who would go on without this work, may catch it."""


def describe(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    said = " ".join(str(error).split())
    if isinstance(error, WorkFailed | RunStopped | PolicyDenied | MawlError):
        return said
    said = said if len(said) <= _LONGEST else f"{said[:_LONGEST]}..."
    return f"{type(error).__name__}: {said}" if said else type(error).__name__


async def together(work: Iterable[Coroutine[Any, Any, T]]) -> list[T]:
    """Results in the order given. The first error cancels the rest, and is raised as itself."""
    try:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(one) for one in work]
    except BaseExceptionGroup as errors:
        first = errors.exceptions[0]
    else:
        return [task.result() for task in tasks]
    raise first
