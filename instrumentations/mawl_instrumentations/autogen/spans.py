"""One span for each call: AutoGen's if it is open when the call is decided, and otherwise the gate's."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

from opentelemetry import trace

from mawl import gate
from mawl.gate import native
from mawl.gate.control import current_call
from mawl.gate.messages import field
from mawl.patching import Patcher

LAYER = "autogen"


def own(operation: str, name: str) -> trace.Span | None:
    """The span that AutoGen has just opened for this agent or tool."""
    span = native.current("autogen-core", operation)
    return span if field(span, "name") == f"{operation} {name}" else None


def tool_span(wrapped: Callable[..., Any], _: Any, args: Any, kwargs: Any) -> Any:
    call, span = current_call(), trace.get_current_span()
    if not (isinstance(call, gate.ToolCall) and call.call_id and call.call_id == kwargs.get("tool_call_id")):
        return wrapped(*args, **kwargs)
    if description := kwargs.get("tool_description"):
        span.set_attribute("gen_ai.tool.description", description)
    return nullcontext(span)


def install_for_mcp(patch: Patcher) -> None:
    patch.wrap("autogen_ext.tools.mcp._workbench:trace_tool_span", tool_span)
