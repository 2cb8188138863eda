"""OTLP protobuf. Imported only when a file needs it."""

from __future__ import annotations

import base64

from mawl.otlp.protobuf import Walker, decode
from mawl.traces.span import SPAN_DIGITS, TRACE_DIGITS, Span, hex_id

_ERROR = 2


def read(message: bytes) -> list[Span]:
    attributes = Walker(binary=lambda data: base64.b64encode(data).decode()).attributes  # as OTLP/JSON has it
    spans: list[Span] = []
    for group in decode(message):
        service = attributes(group.resource.attributes).get("service.name")
        spans += [
            Span(
                trace_id=hex_id(span.trace_id.hex(), TRACE_DIGITS),
                span_id=hex_id(span.span_id.hex(), SPAN_DIGITS),
                parent_id=hex_id(span.parent_span_id.hex(), SPAN_DIGITS),
                name=span.name,
                kind=span.kind,
                start=span.start_time_unix_nano,
                end=span.end_time_unix_nano,
                attributes=attributes(span.attributes),
                events=[(event.name, attributes(event.attributes)) for event in span.events],
                failed=span.status.code == _ERROR,
                message=span.status.message,
                scope=scoped.scope.name,
                service=str(service) if service else None,
            )
            for scoped in group.scope_spans
            for span in scoped.spans
        ]
    return spans
