"""OTLP protobuf as OTLP/JSON, which is what the store holds.

protobuf's own JSON printer writes ids in base64 and enums by name, both against the specification.
"""

from __future__ import annotations

import json
import math
from collections.abc import Sequence
from typing import Any

import msgspec
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.proto.trace.v1.trace_pb2 import ResourceSpans, ScopeSpans, Span

from mawl.server.refusal import Refusal

Json = dict[str, Any]

MAX_VALUES = 200_000  # in one span; an empty one takes two bytes to send and hundreds to hold

_encode = msgspec.json.Encoder().encode  # which writes bytes in base64, as a `bytesValue` must be


def resource(group: ResourceSpans) -> bytes:
    return _encode(_Transcoder().attributes(group.resource))


def scope(group: ScopeSpans) -> bytes:
    named = _present(name=group.scope.name, version=group.scope.version)
    return _encode(named | _Transcoder().attributes(group.scope))


def span(message: Span) -> bytes:
    return _encode(_Transcoder().span(message))


class _Transcoder:
    def __init__(self) -> None:
        self._room = MAX_VALUES

    def span(self, span: Span) -> Json:
        status = span.status
        return _present(
            **_identity(span),
            parentSpanId=span.parent_span_id.hex(),
            name=span.name,
            kind=span.kind,
            startTimeUnixNano=str(span.start_time_unix_nano),
            endTimeUnixNano=str(span.end_time_unix_nano),
            **self.attributes(span),
            status=_present(code=status.code, message=status.message),
            events=[
                {"timeUnixNano": str(event.time_unix_nano), "name": event.name, **self.attributes(event)}
                for event in self._counted(span.events)
            ],
            droppedEventsCount=span.dropped_events_count,
            links=[_present(**_identity(link)) | self.attributes(link) for link in self._counted(span.links)],
            droppedLinksCount=span.dropped_links_count,
        )

    def attributes(self, owner: Any) -> Json:
        dropped = owner.dropped_attributes_count
        return _present(attributes=self._pairs(owner.attributes), droppedAttributesCount=dropped)

    def _pairs(self, pairs: Sequence[KeyValue]) -> list[Json]:
        return [{"key": pair.key, "value": self._value(pair.value)} for pair in self._counted(pairs)]

    def _value(self, value: AnyValue) -> Json:
        if text := value.string_value:
            return {"stringValue": text}
        match value.WhichOneof("value"):
            case "string_value":
                return {"stringValue": ""}
            case "int_value":
                return {"intValue": str(value.int_value)}
            case "bool_value":
                return {"boolValue": value.bool_value}
            case "double_value":
                number = value.double_value
                return {"doubleValue": number if math.isfinite(number) else json.dumps(number)}
            case "bytes_value":
                return {"bytesValue": value.bytes_value}
            case "array_value":
                items = self._counted(value.array_value.values)
                return {"arrayValue": {"values": [self._value(item) for item in items]}}
            case "kvlist_value":
                return {"kvlistValue": {"values": self._pairs(value.kvlist_value.values)}}
        return {}

    def _counted(self, items: Sequence[Any]) -> Sequence[Any]:
        self._room -= len(items)
        if self._room < 0:
            raise Refusal(413, f"a span holds over {MAX_VALUES:,} values")
        return items


def _identity(span: Span | Span.Link) -> Json:
    return {
        "traceId": span.trace_id.hex(),
        "spanId": span.span_id.hex(),
        "traceState": span.trace_state,
        "flags": span.flags,
    }


def _present(**fields: object) -> Json:
    return {name: value for name, value in fields.items() if value}
