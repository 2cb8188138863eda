"""LangChain's and LangGraph's own shapes, which show through every instrumentor of them."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from mawl.traces.dialects import genai
from mawl.traces.dialects.content import set_input, set_output
from mawl.traces.dialects.steps import fail, new_step
from mawl.traces.dialects.values import items, mapping, message, parsed, text
from mawl.traces.model import Step
from mawl.traces.span import Span
from mawl.traces.trace import Trace

NODE, NAMESPACE, AGENT_NAME = "langgraph_node", "langgraph_checkpoint_ns", "lc_agent_name"

# The nodes of `create_agent`, `create_react_agent` and loops written like them
_AGENT_NODES = {"agent", "model", "tools"}
_ROLES = {"human": "user", "ai": "assistant"}


def read(span: Span, trace: Trace) -> Step | None:
    """The OpenTelemetry project's instrumentor."""
    step = genai.read(span, trace)
    if step and step.kind == "tool":
        read_result(step, step.output, trace)
    return step


def graph(span: Span, name: str, trace: Trace, metadata: Callable[[Span], Mapping[str, Any]]) -> Step | None:
    """The agent or workflow that a chain is, if it is a graph. Its nodes and other chains are neither."""
    own = metadata(span)
    # Metadata is inherited, so a graph is known by its children: each node opens a namespace of its own.
    nodes = {
        text(theirs.get(NODE))
        for theirs in map(metadata, trace.children(span))
        if theirs.get(NAMESPACE) not in (None, own.get(NAMESPACE))
    }
    if own.get(AGENT_NAME) == name:
        return new_step("agent", name, span)
    if not nodes:
        return None
    if nodes.isdisjoint(_AGENT_NODES):
        return new_step("workflow", name, span)
    unnamed_in_node = name == "LangGraph" and own.get(NODE) not in (None, "tools")
    return new_step("agent", own[NODE] if unnamed_in_node else name, span)


def read_state(step: Step, given: Any, produced: Any) -> None:
    """An agent's task and answer, without the ids that make equal messages differ."""
    messages = items(mapping(given).get("messages"))
    set_input(step, [_message(one) for one in messages] if messages else given)
    messages = items(mapping(produced).get("messages"))
    set_output(step, [_message(messages[-1])] if messages else produced)


def read_result(step: Step, result: Any, trace: Trace) -> None:
    """A tool returns a `ToolMessage`, whose status may be all that shows a failure, or a `Command`."""
    fields = _fields(result)
    if "goto" in fields and "update" in fields:
        goto = (items(fields["goto"]) or [fields["goto"]])[0]
        if node := mapping(goto).get("node", goto):
            trace.destinations[step.span_id] = str(node)
        set_output(step, None)  # it holds the whole conversation
    elif "tool_call_id" in fields:
        step.call_id = step.call_id or text(fields["tool_call_id"])
        set_output(step, _content(fields.get("content")))
        if fields.get("status") == "error":
            fail(step, message=step.output)
    elif isinstance(result, list):
        set_output(step, _content(result))


def _fields(value: Any) -> dict[str, Any]:
    """Of a message, however it was serialised."""
    fields = mapping(value)
    if "lc" in fields:
        return mapping(fields.get("kwargs"))
    return mapping(fields["data"]) if fields.keys() == {"type", "data"} else fields


def _content(content: Any) -> Any:
    blocks = [mapping(block) for block in content] if isinstance(content, list) else []
    if blocks and all(block.get("type") == "text" for block in blocks):
        return "\n".join(str(block.get("text", "")) for block in blocks)
    return content


def _message(value: Any) -> dict[str, Any]:
    if isinstance(value, list) and len(value) == 2:
        return message(value[0], [value[1]])
    fields = _fields(value)
    if not fields:
        return message("user", [parsed(value)])
    role = str(fields.get("role") or fields.get("type"))
    calls = [(call.get("name"), call.get("args")) for call in map(mapping, items(fields.get("tool_calls")))]
    return message(_ROLES.get(role, role), [_content(fields.get("content"))], calls)
