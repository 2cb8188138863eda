"""Monocle, which keeps names in numbered entities, and content and usage in events."""

from __future__ import annotations

from mawl.traces.dialects.steps import delegate, new_step
from mawl.traces.dialects.table import Table
from mawl.traces.model import Step, StepKind
from mawl.traces.span import Span
from mawl.traces.trace import Trace

MARKER = "monocle_apptrace.version"
TABLE = Table(
    input=("data.input input",),
    output=("data.output response",),
    name=("entity.1.name",),
    model=("entity.2.name",),
    usage=("metadata",),
)

_KINDS: dict[str, StepKind] = {
    "agentic.request": "workflow",
    "agentic.turn": "workflow",
    "agentic.invocation": "agent",
    "agentic.tool.invocation": "tool",
    "agentic.mcp.invocation": "tool",
    "inference": "model",
    "inference.framework": "model",
}


def read(span: Span, trace: Trace) -> Step | None:
    get = span.attributes.get
    if get("span.type") == "agentic.delegation":
        step = new_step("tool", "handoff", span)
        delegate(step, str(get("entity.1.to_agent") or ""), "pass_control")
        return step
    if not (kind := _KINDS.get(str(get("span.type")))):
        return None
    step = TABLE.read(kind, span, trace)
    if kind == "model":
        step.provider = str(get("entity.1.type", "")).partition("inference.")[2] or None
    return None if span.name.endswith("run_single_turn") and _continues(step, span, trace) else step


def _continues(turn: Step, span: Span, trace: Trace) -> bool:
    """Each turn of the OpenAI Agents SDK is marked as an agent. Those of one agent in a row are one run."""
    key = f"{MARKER} {span.parent_id}"
    agent = trace.memo.get(key)
    if agent is None or agent.name != turn.name:
        trace.memo[key] = turn
        return False
    span.parent_id = agent.span_id
    agent.end, agent.produced = turn.end, turn.produced  # type: ignore[attr-defined]
    agent.outcome, agent.error, agent.error_message = turn.outcome, turn.error, turn.error_message
    return True
