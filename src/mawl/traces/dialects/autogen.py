"""AutoGen. Each team member has a trace of its own, so a hand-off's target is in another trace."""

from __future__ import annotations

from mawl.traces.dialects import genai
from mawl.traces.dialects.steps import delegate
from mawl.traces.model import Step
from mawl.traces.span import Span
from mawl.traces.trace import Trace

_PREFIX = "transfer_to_"


def read(span: Span, trace: Trace) -> Step | None:
    step = genai.read(span, trace)
    if step and step.kind == "tool" and not step.delegation:
        description = str(span.attributes.get("gen_ai.tool.description"))
        if description.startswith("Handoff to "):
            delegate(step, description.removeprefix("Handoff to ").removesuffix("."), "pass_control")
        elif step.name.startswith(_PREFIX) and _ends_a_turn_in_a_team(span, trace):
            delegate(step, step.name.removeprefix(_PREFIX), "pass_control")
    return step


def _ends_a_turn_in_a_team(tool: Span, trace: Trace) -> bool:
    agent = trace.parent(tool)
    if agent is None or "/" not in str(agent.attributes.get("gen_ai.agent.id")):  # the runtime's `type/key`
        return False
    return not any(later.start > tool.end and later.scope == tool.scope for later in trace.children(agent))
