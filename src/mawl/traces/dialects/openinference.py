"""OpenInference. Each framework's deviations from it are in that framework's module."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from mawl import semconv
from mawl.traces.dialects import crewai, genai, langchain, llamaindex, runnables, smolagents
from mawl.traces.dialects.content import set_input, set_output
from mawl.traces.dialects.steps import delegate, new_step
from mawl.traces.dialects.values import arguments, first, mapping, message, numbered, text, tool_names, usage
from mawl.traces.model import Step
from mawl.traces.span import Span
from mawl.traces.trace import Trace

KIND = "openinference.span.kind"

_INPUT, _OUTPUT = "input.value", "output.value"
_ATTRIBUTE_LIMIT = 128  # the SDK's default; a span that has reached it has lost some of its messages


def read(span: Span, trace: Trace) -> Step | None:
    match str(span.attributes[KIND]).upper():
        case "LLM":
            return _model(span, trace)
        case "TOOL":
            return _tool(span, trace)
        case "AGENT":
            return _graph(span, trace) or _agent(span, trace)
        case "CHAIN":
            return _graph(span, trace) or _chain(span, trace) or _conventional(span, trace)
    return _conventional(span, trace)


def _conventional(span: Span, trace: Trace) -> Step | None:
    """Processors that translate a framework's spans give a vague kind to those they do not know."""
    return genai.read(span, trace) if semconv.OPERATION in span.attributes else None


def _model(span: Span, trace: Trace) -> Step | None:
    if llamaindex.is_preparation(span):
        return None
    attributes = span.attributes
    get = attributes.get
    step = genai.model(span)  # processors that translate a framework's spans keep its attributes
    step.name = text(get("llm.model_name")) or step.name
    step.provider = text(first(attributes, "llm.provider", "llm.system")) or step.provider
    tokens = ("prompt", "completion", "prompt_details.cache_read", "prompt_details.cache_write")
    given, produced, cache_read, cache_write = (get(f"llm.token_count.{part}") for part in tokens)
    audio = {
        name: found
        for name, side in (("input_audio_tokens", "prompt"), ("output_audio_tokens", "completion"))
        if (found := get(f"llm.token_count.{side}_details.audio"))
    }
    step.usage = usage(given, produced, cache_read, cache_write, get("llm.cost.total"), **audio) or step.usage
    if step.input is None:
        whole = len(attributes) < _ATTRIBUTE_LIMIT
        set_input(step, (whole and _messages(attributes, "llm.input_messages.")) or get(_INPUT))
        set_output(step, _messages(attributes, "llm.output_messages.") or get(_OUTPUT))
    if "llm.tools.0.tool.json_schema" in attributes:
        step.offered = tool_names([one.get("tool.json_schema") for one in numbered(attributes, "llm.tools.")])
    llamaindex.note_caller(span, trace)
    return step


def _messages(attributes: Mapping[str, Any], prefix: str) -> list[dict[str, Any]]:
    return [
        message(
            one.get("message.role"),
            [one.get("message.content")]
            + [part.get("message_content.text") for part in numbered(one, "message.contents.")],
            [
                (call.get("tool_call.function.name"), call.get("tool_call.function.arguments"))
                for call in numbered(one, "message.tool_calls.")
            ],
        )
        for one in numbered(attributes, prefix)
    ]


def _tool(span: Span, trace: Trace) -> Step:
    attributes = span.attributes
    step = genai.tool(span)
    step.name = text(attributes.get("tool.name")) or step.name
    step.call_id = step.call_id or text(first(attributes, "tool.id", "tool_call.id"))
    if "tool.name" not in attributes and span.name.startswith("handoff"):  # of the OpenAI Agents SDK
        delegate(step, span.name.partition("handoff to ")[2], "pass_control")
        return step
    if _INPUT in attributes:
        set_input(step, arguments(attributes[_INPUT]))
    if _OUTPUT in attributes:
        genai.set_result(step, attributes[_OUTPUT])
    if "langchain" in span.scope or _metadata(span):
        langchain.read_result(step, step.output, trace)
    llamaindex.read_result(step, span, trace)
    smolagents.mark_plumbing(step)
    crewai.mark_delegation(step)
    return step


def _graph(span: Span, trace: Trace) -> Step | None:
    step = runnables.read(span, span.name, trace, _metadata)
    if step and step.kind == "agent":
        langchain.read_state(step, span.attributes.get(_INPUT), span.attributes.get(_OUTPUT))
    return step


def _metadata(span: Span) -> Mapping[str, Any]:
    """Phoenix's API and BeeAI give each key an attribute of its own."""
    if "metadata" in span.attributes:
        return mapping(span.attributes["metadata"])
    return {key[9:]: value for key, value in span.attributes.items() if key.startswith("metadata.")}


def _agent(span: Span, trace: Trace) -> Step | None:
    attributes = span.attributes
    name = first(attributes, "agent.name", "graph.node.id", "gen_ai.agent.name")
    is_event = name is None and str(_metadata(span).get("path")).startswith("agent.")  # of BeeAI's
    if is_event or (name is None and runnables.is_part(span, trace, _metadata)):
        return None
    if name is None and _wraps_agents(span, trace):
        return new_step("workflow", span.name, span)
    step = genai.agent(span)
    in_span_name = span.name.removeprefix("agent_run [").removesuffix("]").removesuffix(".run")
    step.name = text(name) or in_span_name or step.name
    if step.input is None:
        given, produced = attributes.get(_INPUT), attributes.get(_OUTPUT)
        if crewai.is_task(span):
            given, produced = mapping(produced).get("description"), mapping(produced).get("raw")
        set_input(step, mapping(given).get("task", given))
        set_output(step, produced)
    return step


def _wraps_agents(span: Span, trace: Trace) -> bool:
    """The OpenAI Agents SDK's trace is marked as an agent, though it calls no model itself."""
    if "openai_agents" not in span.scope and span.name != "Agent workflow":
        return False
    return all(child.attributes.get(KIND) != "LLM" for child in trace.children(span))


def _chain(span: Span, trace: Trace) -> Step | None:
    if "crew_key" in span.attributes:
        return new_step("workflow", "crew", span)
    return llamaindex.workflow(span) or smolagents.code_step(span, trace)
