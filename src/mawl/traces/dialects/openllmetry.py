"""OpenLLMetry (Traceloop): its decorators, and its OpenAI, OpenAI Agents and LangChain instrumentors."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from mawl import semconv as sc
from mawl.traces.dialects import genai, langchain, runnables
from mawl.traces.dialects.content import set_input, set_output
from mawl.traces.dialects.steps import new_step
from mawl.traces.dialects.values import first, mapping, numbered, same_name, tool_names
from mawl.traces.model import Step
from mawl.traces.span import Span
from mawl.traces.trace import Trace

KIND, REQUEST_TYPE, GRAPH_NODES = "traceloop.span.kind", "llm.request.type", "gen_ai.workflow.nodes"

_NAME, _INPUT, _OUTPUT = "traceloop.entity.name", "traceloop.entity.input", "traceloop.entity.output"
_METADATA = "traceloop.association.properties."
_OWN, _FORK = "traceloop.", "ioa_observe."  # AGNTCY's Observe SDK has the same attributes under its own name
FORK_KIND = KIND.replace(_OWN, _FORK)


def read(span: Span, trace: Trace) -> Step | None:
    attributes = span.attributes
    if FORK_KIND in attributes:
        attributes.update({key.replace(_FORK, _OWN): value for key, value in attributes.items()})
    match attributes.get(KIND):
        case "tool":
            return _tool(span, trace)
        case "agent":
            return _agent(span, trace)
        case "handoff":
            return genai.handoff(span)
        case "workflow" | "task":
            return _chain(span, trace)
    if GRAPH_NODES in attributes:  # a graph's second span; its work is under the first
        return None
    if attributes.get(REQUEST_TYPE) in ("chat", "completion", "response"):
        step = genai.model(span)
        functions = [one.get("name") for one in numbered(attributes, "llm.request.functions.")]
        step.offered = tool_names(functions) or step.offered
        return step
    return None if REQUEST_TYPE in attributes else genai.read(span, trace)


def _name(span: Span, *keys: str) -> str:
    return str(first(span.attributes, *keys, _NAME) or span.name.removesuffix(f".{span.attributes[KIND]}"))


def _tool(span: Span, trace: Trace) -> Step:
    step = genai.tool(span)
    step.name = _name(span, sc.TOOL_NAME)
    given = first(span.attributes, sc.TOOL_ARGUMENTS, _INPUT)
    produced = first(span.attributes, sc.TOOL_RESULT, _OUTPUT)
    # LangChain's callback is recorded whole, with run ids that would make equal calls differ.
    if "input_str" in (call := mapping(given)):
        given, produced = call.get("inputs") or call["input_str"], mapping(produced).get("output", produced)
    elif call.keys() == {"args", "kwargs"} and not call["args"]:
        given = call["kwargs"]
    elif call.keys() == {"tool_name", "arguments"}:  # an MCP request
        given = call["arguments"]
    set_input(step, given)
    genai.set_result(step, produced)
    if "input_str" in call:
        langchain.read_result(step, step.output, trace)
    return step


def _agent(span: Span, trace: Trace) -> Step:
    step = genai.agent(span)
    step.name = _name(span, sc.AGENT_NAME)
    if step.input is None:
        set_input(step, span.attributes.get(_INPUT))
        set_output(step, span.attributes.get(_OUTPUT))
    if "openai_agents" in span.scope:
        _put_under_its_tool(span, step, trace)
    return step


def _put_under_its_tool(span: Span, agent: Step, trace: Trace) -> None:
    """An agent used as a tool is recorded beside its caller. It ran within one of the caller's tool calls."""
    if KIND not in trace.memo:
        trace.memo[KIND] = [one for one in reversed(trace.ordered) if one.attributes.get(KIND) == "tool"], []
    later, running = trace.memo[KIND]
    while later and later[-1].start < span.start:
        running.append(later.pop())
    running[:] = [tool for tool in running if tool.end > span.start]
    around = [tool for tool in running if tool.end >= span.end and tool.parent_id != span.span_id]
    named = [tool for tool in around if same_name(agent.name) in same_name(tool.name)]
    if around and (parent := trace.parent(span)) and parent.attributes.get(KIND) == "workflow":
        tool = min(named or around, key=lambda tool: tool.end - tool.start)
        running.remove(tool)
        span.parent_id = tool.span_id


def _chain(span: Span, trace: Trace) -> Step | None:
    name = _name(span)
    step = runnables.read(span, name, trace, _metadata)
    if step is None and span.attributes[KIND] == "workflow":
        step = new_step("workflow", name, span)
    if step and step.kind == "agent":
        given, produced = mapping(span.attributes.get(_INPUT)), mapping(span.attributes.get(_OUTPUT))
        langchain.read_state(step, given.get("inputs"), produced.get("outputs"))
    return step


def _metadata(span: Span) -> Mapping[str, Any]:
    keys = (langchain.NODE, langchain.NAMESPACE, langchain.AGENT_NAME)
    forked = _METADATA.replace(_OWN, _FORK)
    return {key: first(span.attributes, _METADATA + key, forked + key) for key in keys}
