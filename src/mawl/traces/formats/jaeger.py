"""Jaeger's own JSON: what its UI downloads and `/api/traces/{id}` returns."""

from __future__ import annotations

from typing import Any

from msgspec import Struct, field

from mawl.traces.span import SPAN_DIGITS, TRACE_DIGITS, Span, hex_id, is_error, span_kind


class _Tag(Struct):
    key: str
    value: Any = None


class _Log(Struct):
    fields: list[_Tag] | None = None


class _Reference(Struct):
    trace_id: str = field(name="traceID")
    span_id: str = field(name="spanID")
    kind: str = field(name="refType", default="CHILD_OF")


class _Span(Struct, rename="camel"):
    trace_id: str = field(name="traceID")
    span_id: str = field(name="spanID")
    parent_id: str | None = field(name="parentSpanID", default=None)
    process_id: str = field(name="processID", default="")
    operation_name: str = ""
    references: list[_Reference] | None = None
    start_time: int = 0  # microseconds, like the duration
    duration: int = 0
    tags: list[_Tag] | None = None
    logs: list[_Log] | None = None


class _Process(Struct, rename="camel"):
    service_name: str | None = None


class Trace(Struct):
    spans: list[_Span]
    processes: dict[str, _Process] = {}


def read(trace: Trace) -> list[Span]:
    return [_span(span, trace.processes.get(span.process_id, _Process())) for span in trace.spans]


def _span(span: _Span, process: _Process) -> Span:
    tags = _tags(span.tags)
    logs = [_tags(log.fields) for log in span.logs or ()]
    failed = is_error(tags.pop("otel.status_code", None)) | (tags.pop("error", None) in (True, "true"))
    return Span(
        trace_id=hex_id(span.trace_id, TRACE_DIGITS),
        span_id=hex_id(span.span_id, SPAN_DIGITS),
        parent_id=hex_id(_parent(span), SPAN_DIGITS),
        name=span.operation_name,
        kind=span_kind(tags.pop("span.kind", None)),
        start=span.start_time * 1000,
        end=(span.start_time + span.duration) * 1000,
        events=[(str(log.pop("event", "")), log) for log in logs],
        failed=failed,
        message=str(tags.pop("otel.status_description", "")),
        scope=str(tags.pop("otel.scope.name", None) or tags.pop("otel.library.name", "")),
        service=process.service_name,
        attributes=tags,
    )


def _parent(span: _Span) -> str | None:
    # Jaeger turns an OTLP span's links into FOLLOWS_FROM references, so those name no parent.
    for reference in span.references or ():
        if reference.kind == "CHILD_OF" and reference.trace_id == span.trace_id:
            return reference.span_id
    return span.parent_id


def _tags(tags: list[_Tag] | None) -> dict[str, Any]:
    return {tag.key: tag.value for tag in tags or ()}
