"""Google's Agent Development Kit, in its current schema and its first one."""

from __future__ import annotations

from mawl.traces.dialects import genai
from mawl.traces.dialects.content import set_input, set_output
from mawl.traces.dialects.steps import delegate, fail, new_step
from mawl.traces.dialects.values import items, mapping, tool_names
from mawl.traces.model import Step
from mawl.traces.span import Span
from mawl.traces.trace import Trace

REQUEST, ARGUMENTS = "gcp.vertex.agent.llm_request", "gcp.vertex.agent.tool_call_args"

_RESPONSE, _RESULT = "gcp.vertex.agent.llm_response", "gcp.vertex.agent.tool_response"
_PLUMBING = ("exit_loop", "set_model_response")


def read(span: Span, trace: Trace) -> Step | None:
    if span.name.startswith("execute_tool (merged"):  # sums up parallel calls that have their own spans
        return None
    if span.name.startswith("agent_run ["):
        return new_step("agent", span.name.removeprefix("agent_run [").removesuffix("]"), span)
    step = genai.model(span) if span.name == "call_llm" else genai.read(span, trace)
    if step and step.kind == "model":
        _read_model(step, span)
    elif step and step.kind == "tool":
        _read_tool(step, span)
    return step


def _read_model(step: Step, span: Span) -> None:
    if request := mapping(span.attributes.get(REQUEST)):
        set_input(step, request.get("contents"))
        set_output(step, mapping(span.attributes.get(_RESPONSE)).get("content"))
        groups = map(mapping, items(mapping(request.get("config")).get("tools")))
        declared = [one for group in groups for one in items(group.get("function_declarations"))]
        step.offered = tool_names(declared)


def _read_tool(step: Step, span: Span) -> None:
    # With content switched off both are `{}`. A real result never is.
    result = span.attributes.get(_RESULT)
    if step.input is None and (mapping(result) or mapping(span.attributes.get(ARGUMENTS))):
        set_input(step, span.attributes.get(ARGUMENTS))
        genai.set_result(step, result if mapping(result) else None)
    if error := mapping(step.output).get("error"):
        fail(step, message=error)
    step.plumbing = step.name in _PLUMBING
    if step.name == "transfer_to_agent" and not step.delegation:
        delegate(step, str(mapping(step.input).get("agent_name") or ""), "pass_control")
