"""smolagents under OpenInference. A code agent can fail in its own code, with no tool involved."""

from __future__ import annotations

import re

from mawl.traces.dialects.steps import new_step
from mawl.traces.model import Step
from mawl.traces.span import Span
from mawl.traces.trace import Trace

_STEP = re.compile(r"Step \d+")
_KIND = "openinference.span.kind"


def mark_plumbing(tool: Step) -> None:
    tool.plumbing = tool.name == "final_answer"


def code_step(span: Span, trace: Trace) -> Step | None:
    """A turn's own work, as a call. Turns that went well are kept too, since they show a recovery."""
    agent = trace.parent(span)
    if agent is None or not _STEP.fullmatch(span.name) or _failed_below(span, trace):
        return None
    if agent.span_id not in trace.memo:
        turns = trace.children(agent)
        trace.memo[agent.span_id] = any(turn.failed and not _failed_below(turn, trace) for turn in turns)
    if not trace.memo[agent.span_id]:
        return None
    step = new_step("tool", "code step", span)
    step.plumbing = True
    written = [child.end for child in trace.children(span) if child.attributes.get(_KIND) == "LLM"]
    step.start = min(max(written, default=step.start), step.end)
    trace.leaves.add(span.span_id)
    return step


def _failed_below(turn: Span, trace: Trace) -> bool:
    """If so, that call has the failure, and the turn only repeats it."""
    return turn.failed and any(child.failed for child in trace.children(turn))
