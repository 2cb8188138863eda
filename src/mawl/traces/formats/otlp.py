"""OTLP/JSON, and the wrappers that Jaeger's API v3 and Tempo put around it. This is the hot path."""

from __future__ import annotations

from typing import Any

import msgspec
from msgspec import Struct, field

from mawl import semconv
from mawl.traces.span import SPAN_DIGITS, TRACE_DIGITS, Span, hex_id, is_error, span_kind

# Spans share one copy of each well-known key, which saves memory and is found by identity.
_shared_key = {name: name for name in vars(semconv).values() if isinstance(name, str)}.get


class _Wire(Struct, gc=False, rename="camel"):
    pass


class _Value(_Wire, gc=False):
    string_value: str | None = None
    int_value: int | None = None
    double_value: float | None = None
    bool_value: bool | None = None
    array_value: _Array | None = None
    kvlist_value: _Pairs | None = None
    bytes_value: str | None = None


class _Pair(_Wire, gc=False):
    key: str = ""
    value: _Value | None = None


class _Array(_Wire, gc=False):
    values: list[_Value] | None = None


class _Pairs(_Wire, gc=False):
    values: list[_Pair] | None = None


class _Event(_Wire, gc=False):
    name: str = ""
    attributes: list[_Pair] | None = None


class _Status(_Wire, gc=False):
    code: int | str | None = None
    message: str | None = None


class _Span(_Wire, gc=False):
    trace_id: str
    span_id: str
    parent_span_id: str | None = None
    name: str | None = None
    kind: int | str | None = None
    start_time_unix_nano: int = 0
    end_time_unix_nano: int = 0
    attributes: list[_Pair] | None = None
    events: list[_Event] | None = None
    status: _Status | None = None

    def __post_init__(self) -> None:
        # In mid-decoding the pairs are still in the processor's cache, and the next span reuses their memory.
        self.attributes = _attributes(self.attributes)  # type: ignore[assignment]


class _Scope(_Wire, gc=False):
    name: str | None = None


class _ScopeSpans(_Wire, gc=False):
    scope: _Scope | None = None
    instrumentation_library: _Scope | None = None  # its name before OTLP 1.0, which Tempo kept
    spans: list[_Span] | None = None


class _Resource(_Wire, gc=False):
    attributes: list[_Pair] | None = None


class ResourceSpans(_Wire, gc=False):
    resource: _Resource | None = None
    scope_spans: list[_ScopeSpans] | None = None
    instrumentation_library_spans: list[_ScopeSpans] | None = None


def read(groups: list[ResourceSpans]) -> list[Span]:
    spans: list[Span] = []
    for group in groups:
        service = _attributes(group.resource.attributes).get("service.name") if group.resource else None
        for scoped in group.scope_spans or group.instrumentation_library_spans or ():
            scope = scoped.scope or scoped.instrumentation_library or _Scope()
            spans += _spans(scoped.spans or [], scope.name or "", str(service) if service else None)
    return spans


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
            [(event.name, _attributes(event.attributes)) for event in span.events] if span.events else (),
            is_error(status.code) if (status := span.status) and status.code else False,
            (status and status.message) or "",
            scope,
            service,
        )
        for span in written
    ]


def _attributes(pairs: list[_Pair] | None) -> dict[str, Any]:
    # Nearly all values are strings or counts, and those cost no call.
    attributes = {}
    for pair in pairs or ():
        if (value := pair.value) is not None:
            attributes[_shared_key(pair.key, pair.key)] = (
                value.string_value or value.int_value or _plain(value)
            )
    return attributes


def _plain(value: _Value) -> Any:
    if value.array_value is not None:
        return [item.string_value or _plain(item) for item in value.array_value.values or ()]
    if value.double_value is not None:
        return value.double_value
    if value.bool_value is not None:
        return value.bool_value
    if value.kvlist_value is not None:
        return _attributes(value.kvlist_value.values)
    if value.int_value is not None:
        return value.int_value
    return value.bytes_value or value.string_value


class _SpanId(_Wire, gc=False):
    trace_id: str


class _ScopeIds(_Wire, gc=False):
    spans: list[_SpanId]


class _ResourceIds(_Wire, gc=False):
    scopes: list[_ScopeIds] = field(name="scopeSpans")


class _RequestIds(_Wire, gc=False):
    resources: list[_ResourceIds] = field(name="resourceSpans")


_decode_ids = msgspec.json.Decoder(_RequestIds).decode


def trace_ids(document: bytes) -> set[str]:
    """The traces in a plain export request, for a fraction of what reading it costs."""
    request = _decode_ids(document)
    written = {span.trace_id for group in request.resources for scope in group.scopes for span in scope.spans}
    return {hex_id(one, TRACE_DIGITS) for one in written}
