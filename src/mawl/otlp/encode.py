"""Encodes a span as one line of OTLP/JSON: hex ids, integer enums, 64-bit integers as strings."""

from __future__ import annotations

import base64
import json
import math
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import Event, ReadableSpan
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import Link, SpanContext, SpanKind, StatusCode

Json = dict[str, Any]

_KNOWN_LOCAL, _KNOWN_REMOTE = 0x100, 0x300  # OTLP's span flags, above the eight of W3C
_TRUE, _FALSE = {"boolValue": True}, {"boolValue": False}
_MAX_DEPTH = 16  # protobuf readers refuse a whole request that nests too deeply
_MAX_STARTS = 256

_encode = msgspec.json.Encoder().encode
# Keyed by identity, because hashing a resource serialises it. Holding the objects keeps their ids unique.
_starts: dict[tuple[int, int], tuple[bytes, object, object]] = {}


def line(span: ReadableSpan, attributes: Mapping[str, Any]) -> bytes:
    """A whole export request, so that each line of a file stands alone."""
    context, parent, status = span.context, span.parent, span.status
    body = _identity(context, remote=parent is not None and parent.is_remote)
    if parent is not None:
        body["parentSpanId"] = parent.span_id.to_bytes(8).hex()
    body["name"] = str(span.name)
    body["kind"] = 1 if span.kind is SpanKind.INTERNAL else span.kind.value + 1
    body["startTimeUnixNano"] = str(int(span.start_time or 0))
    body["endTimeUnixNano"] = str(int(span.end_time or 0))
    body["attributes"] = pairs(attributes)
    if status.status_code is not StatusCode.UNSET:
        body["status"] = {"code": status.status_code.value}
        if status.description:
            body["status"]["message"] = str(status.description)
    if events := span.events:
        body["events"] = [_event(event) for event in events]
        if span.dropped_events:
            body["droppedEventsCount"] = span.dropped_events
    if links := span.links:
        body["links"] = [_link(link) for link in links]
        if span.dropped_links:
            body["droppedLinksCount"] = span.dropped_links
    if dropped := span.dropped_attributes:
        body["droppedAttributesCount"] = dropped
    return b"".join((_line_start(span.resource, span.instrumentation_scope), _dumps(body), b"]}]}]}\n"))


def head(resource: Any, resource_schema: str | None, scope: Any, scope_schema: str | None) -> bytes:
    """An item of `resourceSpans`, up to where its spans begin. `resource` and `scope` are JSON text."""
    outer, inner = (
        b'"schemaUrl":%b,' % msgspec.json.encode(str(url)) if url else b""
        for url in (resource_schema, scope_schema)
    )
    return b'{"resource":%b,%b"scopeSpans":[{"scope":%b,%b"spans":[' % (resource, outer, scope, inner)


def _line_start(resource: Resource, scope: InstrumentationScope | None) -> bytes:
    key = id(resource), id(scope)
    if known := _starts.get(key):
        return known[0]
    source: Json = {"name": str(scope.name) if scope else ""}
    if scope and scope.version:
        source["version"] = str(scope.version)
    if scope and scope.attributes:
        source["attributes"] = pairs(scope.attributes)
    origin = _dumps({"attributes": pairs(resource.attributes)})
    start = b'{"resourceSpans":[' + head(
        origin, resource.schema_url, _dumps(source), scope.schema_url if scope else None
    )
    if len(_starts) >= _MAX_STARTS:
        _starts.clear()
    _starts[key] = start, resource, scope
    return start


def _identity(context: SpanContext, *, remote: bool) -> Json:
    identity = {
        "traceId": context.trace_id.to_bytes(16).hex(),
        "spanId": context.span_id.to_bytes(8).hex(),
        "flags": context.trace_flags | (_KNOWN_REMOTE if remote else _KNOWN_LOCAL),
    }
    if context.trace_state:
        identity["traceState"] = context.trace_state.to_header()
    return identity


def _event(event: Event) -> Json:
    return {
        "timeUnixNano": str(int(event.timestamp)),
        "name": str(event.name),
        "attributes": pairs(event.attributes or {}),
    }


def _link(link: Link) -> Json:
    identity = _identity(link.context, remote=link.context.is_remote)
    return identity | {"attributes": pairs(link.attributes or {})}


def pairs(attributes: Mapping[str, Any], depth: int = _MAX_DEPTH) -> list[Json]:
    """Attributes as OTLP/JSON. A value that nests deeper than `depth` is left empty."""
    return [
        {"key": key, "value": {"stringValue": value} if type(value) is str else _value(value, depth)}
        for key, value in attributes.items()
    ]


def _value(value: object, depth: int) -> Json:
    if isinstance(value, bool):
        return _TRUE if value else _FALSE
    if isinstance(value, int):
        return {"intValue" if -(2**63) <= value < 2**63 else "stringValue": str(int(value))}
    if isinstance(value, str):
        return {"stringValue": value}
    if isinstance(value, float):
        return {"doubleValue": float(value) if math.isfinite(value) else json.dumps(value)}
    if isinstance(value, bytes):
        return {"bytesValue": base64.b64encode(value).decode()}
    if isinstance(value, Sequence) and depth:
        return {"arrayValue": {"values": [_value(item, depth - 1) for item in value]}}
    if isinstance(value, Mapping) and depth:
        return {"kvlistValue": {"values": pairs(value, depth - 1)}}
    return {}


def _dumps(value: Json) -> bytes:
    try:
        return _encode(value)
    except (UnicodeEncodeError, TypeError):  # a lone surrogate, or a subclass of str
        return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode(errors="replace")
