"""Strands Agents, which keeps content in span events and totals on its agents."""

from __future__ import annotations

from typing import Any

from mawl.traces.dialects import genai
from mawl.traces.dialects.content import set_input, set_output
from mawl.traces.dialects.steps import delegate, fail
from mawl.traces.dialects.values import first, items, mapping
from mawl.traces.model import Step
from mawl.traces.span import Span
from mawl.traces.trace import Trace

MARKER = "gen_ai.event.start_time"


def read(span: Span, trace: Trace) -> Step | None:
    step = genai.read(span, trace)
    if step and step.kind == "tool":
        given, produced = genai.messages_in_events(span)
        if step.input is None:
            set_input(step, _payload(given))
            set_output(step, _payload(produced))
        if span.attributes.get("gen_ai.tool.status") == "error":
            fail(step)
        if step.name == "handoff_to_agent" and not step.delegation:
            delegate(step, str(mapping(step.input).get("agent_name") or ""), "pass_control")
    return step


def _payload(messages: Any) -> Any:
    """A tool's arguments or result, out of the one message that carries it."""
    parts = [part for message in items(messages) for part in items(mapping(message).get("parts"))]
    return first(mapping(parts[0]), "arguments", "response", "result", "content") if parts else None
