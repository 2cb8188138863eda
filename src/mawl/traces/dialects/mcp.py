"""MCP requests, as the conventions, the Python SDK and FastMCP write them, on either side of the wire."""

from __future__ import annotations

from mawl import semconv as sc
from mawl.traces.dialects import genai
from mawl.traces.dialects.steps import new_step
from mawl.traces.model import Step
from mawl.traces.span import Span
from mawl.traces.trace import Trace

_CALL = "tools/call"
_WORK = ("resources/read", "prompts/get", "sampling/createMessage", "elicitation/create")


def read(span: Span, trace: Trace) -> Step | None:
    attributes = span.attributes
    method = attributes[sc.MCP_METHOD]
    if span.scope == "fastmcp" and span.name.startswith("delegate "):
        return None  # FastMCP passing a request on to a server that is mounted in it
    if method == _CALL:
        step = genai.tool(span)
        if sc.TOOL_NAME not in attributes:  # the SDK's client span has it only in its own name
            step.name = span.name.partition(f"{_CALL} ")[2] or step.name
        return step
    subject = attributes.get(sc.MCP_RESOURCE_URI) or attributes.get(sc.PROMPT_NAME)
    step = new_step("mcp", method, span, subject)
    step.plumbing = method not in _WORK
    return step
