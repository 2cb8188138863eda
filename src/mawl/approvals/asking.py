"""Asking a person, or code that stands for one, about a call that an `approve` rule has stopped."""

from __future__ import annotations

import asyncio
import inspect
import time
from collections.abc import Awaitable, Callable, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from mawl._internal import event_loop
from mawl._internal.background import in_background
from mawl._internal.endings import ending_of


@dataclass(frozen=True)
class ApprovalRequest:
    """A call that waits, as the approver gets it. Only True, or an `Approval` that says so, lets it run.

    The approver may be async, and is called on a thread of its own. An approval covers these arguments: if
    they change during the wait, the call is denied. It is then decided again, by the policy and totals of
    that moment. The wait is charged to no `seconds` budget.
    """

    agent: str
    kind: str  # tool, delegate, model or mcp
    name: str
    arguments: Mapping[str, Any]  # a copy, as plain data
    rule: str | None
    reason: str | None
    scope: Mapping[str, object]
    timeout: float


@dataclass(frozen=True)
class Approval:
    """An answer that also says who gave it. A plain True or False will do as well."""

    approved: bool
    by: str | None = None


Approver = Callable[[ApprovalRequest], "bool | Approval | Awaitable[bool | Approval]"]


class Answer(NamedTuple):
    """An approver's reply, or why there was none."""

    outcome: Literal["approved", "refused", "timeout", "error", "no_approver", "stopped"]
    by: str | None = None


def ask(approver: Approver | None, request: ApprovalRequest, stopped: Future[Any]) -> Answer:
    """It gives up, as at a timeout, once `stopped` is done."""
    if approver is None:
        return Answer("no_approver")

    def consult() -> object:
        reply = approver(request)
        return asyncio.run(_awaited(reply)) if inspect.isawaitable(reply) else reply

    reply = in_background(consult)
    wait([reply, stopped], request.timeout, FIRST_COMPLETED)
    return _answer(approver, reply.result) if reply.done() else Answer("timeout")


async def ask_async(approver: Approver | None, request: ApprovalRequest, stopped: Future[Any]) -> Answer:
    if approver is None:
        return Answer("no_approver")

    reply: Future[object] = Future()
    deadline = time.monotonic() + request.timeout

    async def consult() -> None:
        # Even an async approver is called on a thread, since nothing tells it from one that blocks.
        await event_loop.finished(called := in_background(lambda: approver(request)))
        try:
            given = called.result()
            reply.set_result(await given if inspect.isawaitable(given) else given)
        except Exception as error:
            reply.set_exception(error)

    await event_loop.within(request.timeout, consult, stopped)
    # An approver may catch its cancellation and answer late.
    return (
        _answer(approver, reply.result) if reply.done() and time.monotonic() < deadline else Answer("timeout")
    )


async def _awaited(reply: Awaitable[object]) -> object:
    return await reply


def _answer(approver: Approver, result: Callable[[], object]) -> Answer:
    name = getattr(approver, "__name__", type(approver).__name__)
    try:
        reply = result()
    except Exception as error:
        if ending_of(error) == "interrupted":  # the framework will keep the wait, and call again
            raise
        return Answer("timeout" if isinstance(error, TimeoutError) else "error", name)
    if isinstance(reply, Approval):
        name = reply.by or name
        reply = reply.approved
    # Only True approves: the text "no" is truthy too.
    return Answer("approved" if reply is True else "refused", name)
