"""Microsoft Agent Framework. Agents, tools and models follow the conventions; its workflows do not."""

from __future__ import annotations

from mawl.traces.dialects import genai
from mawl.traces.dialects.steps import new_step
from mawl.traces.model import Step
from mawl.traces.span import Span
from mawl.traces.trace import Trace


def read(span: Span, trace: Trace) -> Step | None:
    if span.name == "workflow.run":
        return new_step("workflow", span.attributes.get("workflow.name") or "workflow", span)
    return genai.read(span, trace)
