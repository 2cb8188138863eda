"""Converts OTLP protobuf to OTLP/JSON, which is what the store holds.

protobuf's own JSON printer writes ids in base64 and enums by name, both against the specification.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import msgspec
from opentelemetry.proto.trace.v1.trace_pb2 import Span

from mawl.otlp import encode
from mawl.otlp.encode import Json
from mawl.otlp.protobuf import Walker, decode

MAX_VALUES = 200_000  # in one span; an empty one takes two bytes to send and hundreds to hold

_ANY_DEPTH = 100  # protobuf's parser refuses more

_encode = msgspec.json.Encoder().encode


def spans(message: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Each span of a request, after its `encode.head`. Raises `ValueError`."""
    for group in decode(message):
        resource = b""
        for scoped in group.scope_spans:
            if scoped.spans:
                resource = resource or _encode(_with_attributes({}, group.resource, Walker(MAX_VALUES)))
                named = {"name": scoped.scope.name, "version": scoped.scope.version}
                scope = _encode(_with_attributes(named, scoped.scope, Walker(MAX_VALUES)))
                head = encode.head(resource, group.schema_url, scope, scoped.schema_url)
                for span in scoped.spans:
                    yield head, _encode(_span(span, Walker(MAX_VALUES)))


def _span(span: Span, walker: Walker) -> Json:
    fields = _identity(span) | {
        "parentSpanId": span.parent_span_id.hex(),
        "name": span.name,
        "kind": span.kind,
        "startTimeUnixNano": str(span.start_time_unix_nano),
        "endTimeUnixNano": str(span.end_time_unix_nano),
        "droppedEventsCount": span.dropped_events_count,
        "droppedLinksCount": span.dropped_links_count,
    }
    if (status := span.status).code or status.message:
        fields["status"] = _present({"code": status.code, "message": status.message})
    if events := span.events:
        fields["events"] = [
            _with_attributes({"timeUnixNano": str(event.time_unix_nano), "name": event.name}, event, walker)
            for event in walker.counted(events)
        ]
    if links := span.links:
        fields["links"] = [_with_attributes(_identity(link), link, walker) for link in walker.counted(links)]
    return _with_attributes(fields, span, walker)


def _with_attributes(fields: Json, owner: Any, walker: Walker) -> Json:
    fields["attributes"] = encode.pairs(walker.attributes(owner.attributes), _ANY_DEPTH)
    fields["droppedAttributesCount"] = owner.dropped_attributes_count
    return _present(fields)


def _identity(span: Span | Span.Link) -> Json:
    return {
        "traceId": span.trace_id.hex(),
        "spanId": span.span_id.hex(),
        "traceState": span.trace_state,
        "flags": span.flags,
    }


def _present(fields: Json) -> Json:
    return {name: value for name, value in fields.items() if value}
