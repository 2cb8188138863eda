"""Feeds a recorded run to the tracker of origins, as the gate would have, and notes what it lacks."""

from __future__ import annotations

from mawl import semconv as sc
from mawl.content import encode
from mawl.content.markers import is_cut, is_redacted
from mawl.context.actors import Actor
from mawl.context.origins import Result
from mawl.evaluation import recorded
from mawl.evaluation.gaps import TraceGaps
from mawl.evaluation.words import text_of
from mawl.policy.enforcer import Admission
from mawl.policy.origin_tracker import Tracker
from mawl.policy.provenance.human import as_text, human_part, instructions
from mawl.traces.dialects.values import items, parsed
from mawl.traces.model import Run, Step


class RecordedOrigins:
    def __init__(self, tracker: Tracker, run: Run) -> None:
        self._tracker = tracker
        # A trace that does not say which input was a person's: its first root agent's is taken for that.
        self._awaits_person = not any(sc.USER_INPUT in step.attributes for step in run.steps)
        self._asked_model: set[Step] = set()

    def begin(self, step: Step, actor: Actor, gaps: TraceGaps) -> None:
        if (said := step.attributes.get(sc.USER_INPUT)) is not None:
            self._hear(as_text(parsed(said)), actor, gaps)
        elif self._awaits_person and step.kind == "agent" and _is_outermost(step):
            self._awaits_person = False
            self._hear(None if step.input is None else as_text(human_part(_task(step.input))), actor, gaps)
        if step.is_turn and self._tracker.expects_instructions(actor):
            apart = step.attributes.get(sc.SYSTEM_INSTRUCTIONS)  # as a framework's own span has them
            given = [
                {"role": "system", "parts": parsed(apart)},
                *items(step.attributes.get(sc.INPUT_MESSAGES, step.input)),
            ]
            self._tracker.note_instructions(actor, given)
            if step.input is None or _is_partial(instructions(given)):
                gaps.lost_sources["system"] = "the instructions were not recorded"
        above = step.parent if step.is_turn or step.kind == "agent" else None
        while above and above not in self._asked_model:
            self._asked_model.add(above)
            above = above.parent

    def _hear(self, text: str | None, actor: Actor, gaps: TraceGaps) -> None:
        self._tracker.note_human(actor, text or "")
        if text is None or _is_partial(text):
            gaps.lost_sources["user"] = "the user's message was not recorded"

    def end(self, step: Step, admission: Admission, gaps: TraceGaps) -> None:
        request, tracker = admission.request, self._tracker
        if step.kind in ("agent", "model"):
            if step.outcome == "ok":
                tracker.note_answer(request.actor, parsed(text_of(step.output)))
            return
        if step.outcome not in ("ok", "failed"):
            return
        result = parsed(step.attributes.get(sc.TOOL_RESULT)) if step.output is None else step.output
        vouches = step.outcome == "ok" and step not in self._asked_model
        shown = Result(step.name, step.span_id, encode(step.error_message or result))
        tracker.note_result(request, admission.begun, result, shown, vouches=vouches)
        has_arguments = step.input is not None and not recorded.has_gaps(
            list((request.arguments or {}).values())
        )
        if vouches and tracker.is_source(step.name) and recorded.has_gaps(recorded.result(step)):
            gaps.lost_sources["tool"] = f"the result of {step.name} was not recorded"
        if not has_arguments and (tracker.writes(request) or tracker.is_source(step.name)):
            gaps.lost_arguments.add(step.name)


def _is_outermost(agent: Step) -> bool:
    above = agent.parent
    while above and above.kind == "workflow":
        above = above.parent
    return above is None and agent.delegation is None


def _task(given: object) -> object:
    """A span has an agent's task as one message, with anything but text as JSON."""
    match given:
        case [{"role": "user", "parts": [{"content": str(text)}]}]:
            return parsed(text)
    return parsed(given)


def _is_partial(text: str) -> bool:
    return is_cut(text) or is_redacted(text)
