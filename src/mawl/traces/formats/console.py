"""What the Python SDK's `ConsoleSpanExporter` prints: one JSON object for each span."""

from __future__ import annotations

from datetime import UTC, datetime
from typing import Any

from msgspec import Struct

from mawl.traces.span import SPAN_DIGITS, TRACE_DIGITS, Span, hex_id, is_error, nanoseconds, span_kind


class _Context(Struct):
    trace_id: str
    span_id: str


class _Status(Struct):
    status_code: str = ""
    description: str | None = None


class _Event(Struct):
    name: str = ""
    attributes: dict[str, Any] | None = None


class ConsoleSpan(Struct):
    context: _Context
    name: str = ""
    kind: str | None = None
    parent_id: str | None = None
    start_time: int | str | None = None
    end_time: int | str | None = None
    status: _Status | None = None
    attributes: dict[str, Any] | None = None
    events: list[_Event] | None = None
    resource: dict[str, Any] | None = None


def read(span: ConsoleSpan) -> Span:
    status = span.status or _Status()
    resource = span.resource or {}
    resource = inner if isinstance(inner := resource.get("attributes"), dict) else resource
    service = resource.get("service.name")
    return Span(
        trace_id=hex_id(span.context.trace_id, TRACE_DIGITS),
        span_id=hex_id(span.context.span_id, SPAN_DIGITS),
        parent_id=hex_id(span.parent_id, SPAN_DIGITS),
        name=span.name,
        kind=span_kind(span.kind),
        start=_nanoseconds(span.start_time),
        end=_nanoseconds(span.end_time),
        attributes=span.attributes or {},
        events=[(event.name, event.attributes or {}) for event in span.events or ()],
        failed=is_error(status.status_code),
        message=status.description or "",
        scope="",  # the exporter does not print it
        service=str(service) if service else None,
    )


def _nanoseconds(time: int | str | None) -> int:
    if not isinstance(time, str) or time.isdecimal():
        return int(time or 0)
    moment = datetime.fromisoformat(time)
    return nanoseconds(moment.replace(tzinfo=moment.tzinfo or UTC))
