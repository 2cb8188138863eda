"""One span for each call: AutoGen's if it is open when the call is decided, and otherwise the gate's."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from opentelemetry import trace

from mawl import gate
from mawl.gate import contextmanager, current_call, field, native
from mawl.patching import Patcher, Proceed

LAYER = "autogen"


class Silent(trace.NoOpTracer):
    """Opens no span, and leaves the gate's as the current one."""

    @contextmanager
    def start_as_current_span(self, *_: Any, **__: Any) -> Iterator[trace.Span]:  # type: ignore[override]
        yield trace.INVALID_SPAN


def own(operation: str, name: str) -> trace.Span | None:
    """The span that AutoGen has just opened for this agent or tool."""
    span = native.current("autogen-core", operation)
    return span if field(span, "name") == f"{operation} {name}" else None


def tool_span(proceed: Proceed, tool_call_id: str | None, tool_description: str | None, tracer: Any) -> Any:
    call, span = current_call(), trace.get_current_span()
    if not (isinstance(call, gate.ToolCall) and call.call_id and call.call_id == tool_call_id):
        return proceed()
    if tool_description:
        span.set_attribute("gen_ai.tool.description", tool_description)
    return proceed(tracer=Silent())


def install_for_mcp(patch: Patcher) -> None:
    if patch.since("0.6.2"):
        patch.intercept("autogen_ext.tools.mcp._workbench:trace_tool_span", tool_span)
