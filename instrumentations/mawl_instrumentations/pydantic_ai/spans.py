"""The spans of Pydantic AI's own instrumentation."""

from opentelemetry import trace

from mawl import semconv
from mawl.gate import field


def native_span(operation: str) -> trace.Span | None:
    """The span that Pydantic AI has just opened for this very call, if it has."""
    span = trace.get_current_span()
    attributes = field(span, "attributes") or {}
    if field(span, "instrumentation_scope", "name") != "pydantic-ai" or semconv.INPUT_DIGEST in attributes:
        return None
    # Older releases name no operation on a tool's span.
    named = attributes.get(semconv.OPERATION, semconv.TOOL_NAME in attributes and semconv.EXECUTE_TOOL)
    return span if named == operation else None
