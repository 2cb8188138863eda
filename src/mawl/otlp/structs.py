"""OTLP/JSON as msgspec structs. Fields that nothing reads are left out.

A request's type parameters say how much to decode of each resource and scope, and of each span.
`Raw` leaves them as JSON text.
"""

from __future__ import annotations

from typing import Any, Generic, TypeVar

from msgspec import Struct

OriginT = TypeVar("OriginT")
SpanT = TypeVar("SpanT")

_ABSENT: Any = None  # msgspec cannot decode `Raw | None`


class _Message(Struct, gc=False, rename="camel"):
    pass


class Value(_Message, gc=False):
    string_value: str | None = None
    int_value: int | None = None
    double_value: float | None = None
    bool_value: bool | None = None
    array_value: _Array | None = None
    kvlist_value: _Pairs | None = None
    bytes_value: str | None = None


class Pair(_Message, gc=False):
    key: str = ""
    value: Value | None = None


class _Array(_Message, gc=False):
    values: list[Value] | None = None


class _Pairs(_Message, gc=False):
    values: list[Pair] | None = None


class Attributed(_Message, gc=False):
    """An event, a scope or a resource, which has no name."""

    name: str | None = None
    attributes: list[Pair] | None = None


class _Status(_Message, gc=False):
    code: int | str | None = None
    message: str | None = None


class SpanIds(_Message, gc=False):
    trace_id: str = ""
    span_id: str = ""
    parent_span_id: str | None = None


class Span(SpanIds, gc=False):
    name: str | None = None
    kind: int | str | None = None
    start_time_unix_nano: int = 0
    end_time_unix_nano: int = 0
    attributes: list[Pair] | None = None
    events: list[Attributed] | None = None
    status: _Status | None = None


class ScopeSpans(Struct, Generic[OriginT, SpanT], gc=False, rename="camel"):
    scope: OriginT = _ABSENT
    instrumentation_library: OriginT = _ABSENT  # its name before OTLP 1.0, which Tempo kept
    schema_url: str | None = None
    spans: list[SpanT] | None = None


class ResourceSpans(Struct, Generic[OriginT, SpanT], gc=False, rename="camel"):
    resource: OriginT = _ABSENT
    schema_url: str | None = None
    scope_spans: list[ScopeSpans[OriginT, SpanT]] | None = None
    instrumentation_library_spans: list[ScopeSpans[OriginT, SpanT]] | None = None


class Request(Struct, Generic[OriginT, SpanT], gc=False, rename="camel"):
    resource_spans: list[ResourceSpans[OriginT, SpanT]] | None = None

    def spans(self) -> list[SpanT]:
        return [
            span
            for group in self.resource_spans or ()
            for scoped in group.scope_spans or group.instrumentation_library_spans or ()
            for span in scoped.spans or ()
        ]
