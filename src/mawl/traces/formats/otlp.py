"""OTLP/JSON, and the wrappers that Jaeger's API v3 and Tempo put around it. This is the hot path."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import Any

import msgspec
from msgspec import Raw, Struct

from mawl import semconv
from mawl.otlp import structs
from mawl.traces.span import SPAN_DIGITS, TRACE_DIGITS, Span, hex_id, is_error, span_kind

# Spans share one copy of each well-known key, which saves memory and is found by identity.
_shared_key = {name: name for name in vars(semconv).values() if isinstance(name, str)}.get


class _Span(structs.Span, gc=False):
    def __post_init__(self) -> None:
        # In mid-decoding the pairs are still in the processor's cache, and the next span reuses their memory.
        self.attributes = attributes(self.attributes)  # type: ignore[assignment]


class _TraceId(Struct, gc=False, rename="camel"):
    trace_id: str = ""


ResourceSpans = structs.ResourceSpans[structs.Attributed | None, _Span]
_decode_ids = msgspec.json.Decoder(structs.Request[Raw, _TraceId]).decode


def read(groups: list[ResourceSpans]) -> list[Span]:
    spans: list[Span] = []
    for group in groups:
        service = attributes(group.resource.attributes).get("service.name") if group.resource else None
        for scoped in group.scope_spans or group.instrumentation_library_spans or ():
            scope = scoped.scope or scoped.instrumentation_library or structs.Attributed()
            spans += _spans(scoped.spans or [], scope.name or "", str(service) if service else None)
    return spans


def trace_ids(document: bytes) -> set[str]:
    """The trace ids in a plain export request, for a fraction of what reading it costs."""
    return {hex_id(one, TRACE_DIGITS) for one in {span.trace_id for span in _decode_ids(document).spans()}}


class _Ids(dict[str | None, str]):
    """Ids as written, to their hex. Trace and parent ids recur, so each is converted once."""

    def __init__(self, digits: int) -> None:
        self.digits = digits

    def __missing__(self, written: str | None) -> str:
        self[written] = converted = hex_id(written, self.digits)
        return converted


def _spans(written: list[_Span], scope: str, service: str | None) -> list[Span]:
    traces, parents = _Ids(TRACE_DIGITS), _Ids(SPAN_DIGITS)
    return [
        Span(
            traces[span.trace_id],
            own.lower() if len(own := span.span_id) == SPAN_DIGITS else hex_id(own, SPAN_DIGITS),
            parents[span.parent_span_id],
            span.name or "",
            kind if type(kind := span.kind) is int else span_kind(kind),
            span.start_time_unix_nano,
            span.end_time_unix_nano,
            span.attributes,  # type: ignore[arg-type]
            [(event.name or "", attributes(event.attributes)) for event in span.events]
            if span.events
            else (),
            is_error(status.code) if (status := span.status) and status.code else False,
            (status and status.message) or "",
            scope,
            service,
        )
        for span in written
    ]


def attributes(pairs: list[structs.Pair] | None) -> dict[str, Any]:
    # Nearly all values are strings or counts, and those cost no call.
    found = {}
    for pair in pairs or ():
        if (value := pair.value) is not None:
            plain = value.string_value or value.int_value or _plain(value)
            found[_shared_key(pair.key, pair.key)] = plain
    return found


def _plain(value: structs.Value) -> Any:
    if value.array_value is not None:
        return [item.string_value or _plain(item) for item in value.array_value.values or ()]
    if value.double_value is not None:
        return value.double_value
    if value.bool_value is not None:
        return value.bool_value
    if value.kvlist_value is not None:
        return attributes(value.kvlist_value.values)
    if value.int_value is not None:
        return value.int_value
    return value.bytes_value or value.string_value


def camel_keys(written: Any) -> Any:
    """OTLP that was written with protobuf's own field names, under the names that its JSON has."""
    if isinstance(written, dict):
        return {_camel(key): camel_keys(value) for key, value in written.items()}
    return list(map(camel_keys, written)) if isinstance(written, list) else written


@lru_cache(maxsize=256)
def _camel(key: str) -> str:
    return re.sub("_(.)", lambda match: match[1].upper(), key)
