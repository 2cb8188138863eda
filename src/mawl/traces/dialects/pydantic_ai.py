"""Pydantic AI's native spans, in instrumentation versions 1 to 3 and later."""

from __future__ import annotations

from mawl.traces.dialects import genai
from mawl.traces.dialects.content import set_input, set_output
from mawl.traces.dialects.values import count, first, items, mapping
from mawl.traces.model import Step
from mawl.traces.span import Span
from mawl.traces.trace import Trace

MESSAGES = "pydantic_ai.all_messages"


def read(span: Span, trace: Trace) -> Step | None:
    attributes = span.attributes
    is_run = span.name == "agent run" or (span.name.endswith(" run") and "agent_name" in attributes)
    step = genai.agent(span) if is_run else genai.read(span, trace)
    if step is None:
        return None
    if step.kind == "agent":
        step.name = str(first(attributes, "gen_ai.agent.name", "agent_name") or step.name)
        if step.input is None:
            set_input(step, _task(span))
            set_output(step, attributes.get("final_result"))
    elif step.kind == "tool":
        if step.input is None:
            set_input(step, attributes.get("tool_arguments"))
            set_output(step, attributes.get("tool_response"))
        # An output function ends the run with its result. If it starts an agent, that is a hand-off.
        step.plumbing = str(attributes.get("logfire.msg")).startswith("running output function")
    return step


def _task(span: Span) -> list[object] | None:
    """The history that the run was given, and its prompt."""
    messages = items(span.attributes.get(MESSAGES))
    for index in range(count(span.attributes.get("pydantic_ai.new_message_index")) or 0, len(messages)):
        if mapping(messages[index]).get("role") == "assistant":
            messages = messages[:index]
            break
    # With content switched off the messages are still there, emptied, and all tasks would look alike.
    parts = [mapping(part) for message in messages for part in items(mapping(message).get("parts"))]
    return messages if any(part.get("content") for part in parts) else None
