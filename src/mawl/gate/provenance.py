"""Tells the policy what a person has said, and which results are a tool's own."""

from __future__ import annotations

from typing import Any

from opentelemetry import trace

from mawl import semconv
from mawl._internal.diagnostics import contained
from mawl.content import encode
from mawl.context.origins import Result
from mawl.gate.action import Action
from mawl.gate.calls import AgentCall, Call, WorkflowCall
from mawl.gate.turn_record import note_turn
from mawl.policy.provenance import human


def hear_input(action: Action[AgentCall] | Action[WorkflowCall], caller: tuple[str, ...]) -> None:
    """Only the outermost call's input is a person's. A workflow's later agents are given models' words."""
    if len(caller) > 1 or not is_wanted(action):
        return
    around = [outer for outer in action.lineage() if type(outer.call) is not Call][::-1]  # scopes aside
    if any(not isinstance(outer.call, WorkflowCall) or outer.is_heard for outer in around[:-1]):
        return
    with contained("reading an agent's input"):
        given = next((outer.call.human for outer in around if outer.call.human is not None), None)
        if given is not None or isinstance(action.call, AgentCall):
            for outer in around:
                outer.is_heard = True
            note_turn(action, next((outer.call for outer in around if outer.call.passed), None))
            hear(action, action.call.given() if given is None else given)


def is_wanted(action: Action[Any]) -> bool:
    return action.setup.capture.on or action.tracker is not None


def hear(action: Action[Any], given: object) -> None:
    said = human.human_part(given)
    if tracker := action.tracker:
        tracker.note_human(action.task.actor, human.as_text(said))
    if action.setup.capture.on:
        action.span.add({semconv.USER_INPUT: action.span.content(encode(said))})


def note_model(action: Action[Any]) -> None:
    """A tool that has asked a model may return that model's words."""
    for outer in action.lineage():
        outer.asked_model = True


def note_result(action: Action[Any], result: object, data: bytes, *, is_error: bool) -> None:
    if (tracker := action.tracker) and (admission := action.admission):
        with contained("noting where values come from"):
            ids = action.span.ids
            is_on_record = action.span.is_sampled or action.span.kept
            shown = Result(action.call.name, trace.format_span_id(ids.span_id) if is_on_record else "", data)
            vouches = not (is_error or action.asked_model)
            tracker.note_result(admission.request, admission.begun, result, shown, vouches=vouches)
