"""Spans that are still the Python SDK's objects, as an in-memory exporter holds them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from mawl.traces.span import Span, span_kind

if TYPE_CHECKING:
    from opentelemetry.sdk.trace import ReadableSpan


def read(span: ReadableSpan) -> Span:
    service = span.resource.attributes.get("service.name")
    return Span(
        trace_id=f"{span.context.trace_id:032x}",
        span_id=f"{span.context.span_id:016x}",
        parent_id=f"{span.parent.span_id:016x}" if span.parent else "",
        name=span.name,
        kind=span_kind(span.kind.name),
        start=span.start_time or 0,
        end=span.end_time or 0,
        attributes=_plain(span.attributes or {}),
        events=[(event.name, _plain(event.attributes or {})) for event in span.events],
        failed=not span.status.is_ok,
        message=span.status.description or "",
        scope=span.instrumentation_scope.name if span.instrumentation_scope else "",
        service=str(service) if service else None,
    )


def _plain(value: Any) -> Any:
    """The SDK freezes lists into tuples; a file has lists."""
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    return [_plain(item) for item in value] if isinstance(value, tuple | list) else value
