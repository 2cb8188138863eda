"""Haystack's own tracing. An agent has no name, and takes that of the component or tool around it."""

from __future__ import annotations

from msgspec.structs import replace

from mawl.traces.dialects.steps import fail, new_step
from mawl.traces.dialects.table import Table, find
from mawl.traces.dialects.values import first, items, mapping
from mawl.traces.model import Step
from mawl.traces.span import Span
from mawl.traces.trace import Trace

_COMPONENT, _TOOL = "haystack.component.", "haystack.agent.step.tool."
_TOOL_NAME, _TOOL_ERROR = "haystack.tool.name", "haystack.tool.error"
_REPLIES = "haystack.agent.step.llm.output", _COMPONENT + "output"

TABLE = Table(
    input=(_TOOL + "input", "haystack.agent.step.llm.input", "haystack.agent.input", _COMPONENT + "input"),
    output=(_TOOL + "output", "haystack.agent.output", *_REPLIES),
    name=(_TOOL_NAME,),
    model=tuple(f"{key} {meta} model" for key in _REPLIES for meta in ("replies 0 meta", "meta 0")),
    usage=tuple(f"{key} {meta} usage" for key in _REPLIES for meta in ("replies 0 meta", "meta 0")),
)


def read(span: Span, trace: Trace) -> Step | None:
    component = str(span.attributes.get(_COMPONENT + "type"))
    if component == "ToolInvoker":
        _split_into_calls(span, trace)
    if _TOOL_NAME in span.attributes:
        step = TABLE.read("tool", span, trace)
        if error := span.attributes.get(_TOOL_ERROR):
            fail(step, message=step.output or error)
        return step
    if span.name in ("haystack.agent.step.llm", "haystack.chat_generator.run") or component.endswith(
        "Generator"
    ):
        return TABLE.read("model", span, trace)
    if span.name == "haystack.agent.run":
        return _agent(span, trace)
    return new_step("workflow", "pipeline", span) if span.name.endswith("pipeline.run") else None


def _agent(span: Span, trace: Trace) -> Step | None:
    around = trace.parent(span)
    if around is None and span.parent_id and span is not trace.ordered[0]:
        return None  # the span with its name is lost
    step = TABLE.read("agent", span, trace)
    step.name = str((around and first(around.attributes, _TOOL_NAME, _COMPONENT + "name")) or "agent")
    return step


def _split_into_calls(span: Span, trace: Trace) -> None:
    """Haystack 2 has one span for all of a turn's tool calls. It becomes the first, and the others follow."""
    replies = items(find(span, (_COMPONENT + "output tool_messages",)))
    results = (
        mapping(block).get("tool_call_result")
        for one in replies
        for block in items(mapping(one).get("content"))
    )
    for index, result in enumerate(filter(None, map(mapping, results))):
        call = mapping(result.get("origin"))
        attributes = {
            _TOOL_NAME: call.get("tool_name"),
            _TOOL + "input": call.get("arguments"),
            _TOOL + "output": result.get("result"),
            _TOOL_ERROR: result.get("error"),
        }
        if index:
            other = replace(span, span_id=f"{span.span_id}-{index}", attributes=attributes)
            trace.ordered.append(trace.spans.setdefault(other.span_id, other))
        else:
            span.attributes.update(attributes)
