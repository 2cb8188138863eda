"""Waits for the answer on a held call: from the app's approver or the queue, unless a stop comes first."""

from __future__ import annotations

import json
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

from opentelemetry import trace

from mawl import approvals
from mawl._internal import clock, event_loop
from mawl.approvals import Answer, ApprovalRequest
from mawl.approvals.queue import ApprovalQueue, NotQueued
from mawl.content import Capture, encode
from mawl.context import items
from mawl.decisions import Decision
from mawl.gate.action import Action
from mawl.gate.span_writer import decision_attributes
from mawl.state import HeldCall, StateError

_LONGEST = 10 * 365 * 86_400  # seconds, so that the end is a date that can be shown
_GRACE = 2.0  # seconds. The queue ends a wait itself, so that an answer at the last moment still counts


def ask(action: Action[Any], request: ApprovalRequest) -> Answer:
    approver = action.setup.approver
    with _watching_for_stops(action) as stopped:
        if not isinstance(approver, ApprovalQueue):
            return _unless_stopped(action, stopped, approvals.ask(approver, request, stopped))
        with approver.hold(_held_call(action, request)) as reply:
            wait(list[Future[Any]]((reply, stopped)), request.timeout + _GRACE, FIRST_COMPLETED)
        return _unless_stopped(action, stopped, _answer(action, reply))


async def ask_async(action: Action[Any], request: ApprovalRequest) -> Answer:
    approver = action.setup.approver
    with _watching_for_stops(action) as stopped:
        if not isinstance(approver, ApprovalQueue):
            return _unless_stopped(action, stopped, await approvals.ask_async(approver, request, stopped))
        with approver.hold(_held_call(action, request)) as reply:
            await event_loop.within(request.timeout + _GRACE, partial(event_loop.finished, reply), stopped)
        return _unless_stopped(action, stopped, _answer(action, reply))


def _watching_for_stops(action: Action[Any]) -> AbstractContextManager[Future[Decision]]:
    enforcer = action.setup.enforcer
    assert enforcer
    assert action.admission
    return enforcer.stops.watching(action.admission.request) if enforcer.stops else nullcontext(Future())


def _unless_stopped(action: Action[Any], stopped: Future[Decision], answer: Answer) -> Answer:
    if not stopped.done():
        return answer
    _refuse(action, stopped.result())
    return Answer("stopped")


def _answer(action: Action[Any], reply: Future[Answer]) -> Answer:
    try:
        return reply.result() if reply.done() else Answer("timeout")
    except StateError as error:
        _refuse(action, next(e for e in action.setup.engines if e.enforcing).unavailable(error))
    except NotQueued as error:
        _refuse(action, replace(action.decision, verdict="deny", reason=str(error)))
    return Answer("error")


def _refuse(action: Action[Any], decision: Decision) -> None:
    action.decision, action.awaits_approval = decision, False
    action.span.add(decision_attributes(decision))


def _held_call(action: Action[Any], request: ApprovalRequest) -> HeldCall:
    assert action.admission
    asked, ids, now = action.admission.request, action.span.ids, clock.now()
    whole, marks = Capture("replay", redaction=action.setup.capture.redaction), asked.actor.marks

    def redacted(value: object) -> str:
        return whole.json(items.mask(marks, encode(value)) if marks else encode(value))

    def source_value(argument: str, value: str) -> str:
        """Under its argument's name, which may be that of a credential."""
        return str(*json.loads(redacted({argument.rpartition(".")[2]: value})).values())

    sources = action.tracker.target_sources(asked) if action.tracker else None
    return HeldCall(
        id="",
        agent=request.agent,
        chain=(*asked.actor.authority.claimed, *asked.actor.authority.chain[1:]),
        kind=request.kind,
        name=_unicode(request.name),
        arguments=redacted(request.arguments),
        rule=request.rule,
        reason=" ".join(filter(None, (request.reason, action.decision.detail))) or None,
        scope=redacted(request.scope),
        trace_id=trace.format_trace_id(ids.trace_id) if ids.is_valid else None,
        sources=None
        if sources is None
        else tuple(
            one._replace(argument=_unicode(one.argument), value=source_value(one.argument, one.value))
            for one in sources
        ),
        since=now,
        until=now + min(request.timeout, _LONGEST),
    )


def _unicode(text: str) -> str:
    """A model can write half of a surrogate pair, which no store takes."""
    return text.encode(errors="backslashreplace").decode()
