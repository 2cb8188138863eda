"""LlamaIndex under OpenInference: three spans for a model call, none for an agent, and names inside reprs."""

from __future__ import annotations

import re

from mawl.traces.dialects.content import set_output
from mawl.traces.dialects.steps import new_step
from mawl.traces.dialects.values import mapping
from mawl.traces.model import Step
from mawl.traces.span import Span
from mawl.traces.trace import Trace

_RUN = re.compile(r"(\w*Agent|AgentWorkflow)\.run")
_AGENT_NAME = re.compile(r"""current_agent_name=\\?['"]([^'"\\]+)\\?['"]\)"?\}?$""")


def workflow(span: Span) -> Step | None:
    return new_step("workflow", match[1], span) if (match := _RUN.fullmatch(span.name)) else None


def is_preparation(span: Span) -> bool:
    """Marked as a model call, though it only builds the request."""
    return "._prepare_" in span.name


def note_caller(model: Span, trace: Trace) -> None:
    turn = trace.parent(model)
    if turn and turn.name.endswith(".run_agent_step"):
        match = _AGENT_NAME.search(str(turn.attributes.get("input.value"))[-300:])
        trace.callers[model.span_id] = match[1] if match else "Agent"


def read_result(step: Step, span: Span, trace: Trace) -> None:
    if "raw_output" in (output := mapping(step.output)) and "raw_input" in output:
        set_output(step, output["raw_output"])
    if (turn := trace.parent(span)) and turn.name.endswith(".call_tool"):
        trace.callers[span.span_id] = ""
