"""OTLP protobuf. Imported only when a file needs it."""

from __future__ import annotations

import base64
from collections.abc import Iterable
from typing import Any

from google.protobuf.message import DecodeError
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.proto.trace.v1.trace_pb2 import Status, TracesData

from mawl.traces.span import SPAN_DIGITS, TRACE_DIGITS, Span, hex_id


def read(message: bytes) -> list[Span]:
    """The spans of a `TracesData` or an `ExportTraceServiceRequest`, which are the same on the wire."""
    try:
        data = TracesData.FromString(message)
    except DecodeError:
        raise ValueError("not valid OTLP protobuf") from None
    spans: list[Span] = []
    for group in data.resource_spans:
        service = _attributes(group.resource.attributes).get("service.name")
        spans += [
            Span(
                trace_id=hex_id(span.trace_id.hex(), TRACE_DIGITS),
                span_id=hex_id(span.span_id.hex(), SPAN_DIGITS),
                parent_id=hex_id(span.parent_span_id.hex(), SPAN_DIGITS),
                name=span.name,
                kind=span.kind,
                start=span.start_time_unix_nano,
                end=span.end_time_unix_nano,
                attributes=_attributes(span.attributes),
                events=[(event.name, _attributes(event.attributes)) for event in span.events],
                failed=span.status.code == Status.STATUS_CODE_ERROR,
                message=span.status.message,
                scope=scoped.scope.name,
                service=str(service) if service else None,
            )
            for scoped in group.scope_spans
            for span in scoped.spans
        ]
    return spans


def _attributes(pairs: Iterable[KeyValue]) -> dict[str, Any]:
    return {pair.key: _plain(pair.value) for pair in pairs}


def _plain(value: AnyValue) -> Any:
    match value.WhichOneof("value"):
        case None:
            return None
        case "array_value":
            return [_plain(item) for item in value.array_value.values]
        case "kvlist_value":
            return _attributes(value.kvlist_value.values)
        case "bytes_value":
            return base64.b64encode(value.bytes_value).decode()  # as OTLP/JSON has it
        case scalar:
            return getattr(value, scalar)
