"""Merges lines of OTLP/JSON into one export request, in JSON or protobuf.

protobuf's own JSON parser is no use here: it reads hex ids as base64, without complaint.
"""

from __future__ import annotations

import base64
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from mawl.otlp.encode import Json

# What a malformed request raises on its way through this module
MALFORMED = (ValueError, TypeError, KeyError, AttributeError, RecursionError, msgspec.DecodeError)


def merged(lines: Iterable[bytes]) -> Json:
    """One request, in which each resource and scope stands once."""
    resources: dict[bytes, Json] = {}
    scopes: dict[tuple[bytes, bytes], list[Json]] = {}
    for line in lines:
        for origin, source, span in spans_of(line):
            key = msgspec.json.encode(origin), msgspec.json.encode(source)
            if key not in scopes:
                scopes[key] = []
                resource = resources.setdefault(key[0], origin | {"scopeSpans": []})
                resource["scopeSpans"].append(source | {"spans": scopes[key]})
            scopes[key].append(span)
    return {"resourceSpans": list(resources.values())}


def spans_of(line: bytes) -> Iterator[tuple[Json, Json, Json]]:
    """Each span of a request, after the fields of its resource and those of its scope."""
    for origin in msgspec.json.decode(line)["resourceSpans"]:
        for source in origin.pop("scopeSpans", ()):
            for span in source.pop("spans", ()):
                yield origin, source, span


def line_of(origin: Json, source: Json, span: Json) -> bytes:
    request = {"resourceSpans": [origin | {"scopeSpans": [source | {"spans": [span]}]}]}
    return msgspec.json.encode(request) + b"\n"


def protobuf(request: Json) -> bytes:
    message = ExportTraceServiceRequest()
    for origin in request["resourceSpans"]:
        resource = message.resource_spans.add(schema_url=origin.get("schemaUrl"))
        _attributes(resource.resource, origin.get("resource", {}))
        for source in origin["scopeSpans"]:
            scope = source.get("scope", {})
            group = resource.scope_spans.add(schema_url=source.get("schemaUrl"))
            group.scope.name, group.scope.version = scope.get("name", ""), scope.get("version", "")
            _attributes(group.scope, scope)
            for span in source["spans"]:
                _span(group.spans, span)
    return message.SerializeToString()


def _span(spans: Any, span: Json) -> None:
    message = spans.add(
        **_identity(span),
        parent_span_id=bytes.fromhex(span.get("parentSpanId", "")),
        name=span.get("name"),
        kind=span.get("kind"),
        start_time_unix_nano=int(span.get("startTimeUnixNano", 0)),
        end_time_unix_nano=int(span.get("endTimeUnixNano", 0)),
        dropped_events_count=span.get("droppedEventsCount"),
        dropped_links_count=span.get("droppedLinksCount"),
    )
    _attributes(message, span)
    if status := span.get("status"):
        message.status.code, message.status.message = status.get("code", 0), status.get("message", "")
    for event in span.get("events", ()):
        added = message.events.add(name=event.get("name"), time_unix_nano=int(event.get("timeUnixNano", 0)))
        _attributes(added, event)
    for link in span.get("links", ()):
        _attributes(message.links.add(**_identity(link)), link)


def _identity(span: Json) -> Json:
    return {
        "trace_id": bytes.fromhex(span["traceId"]),
        "span_id": bytes.fromhex(span["spanId"]),
        "trace_state": span.get("traceState"),
        "flags": span.get("flags"),
    }


def _attributes(message: Any, owner: Json) -> None:
    _pairs(message.attributes, owner.get("attributes", ()))
    if dropped := owner.get("droppedAttributesCount"):
        message.dropped_attributes_count = dropped


def _pairs(repeated: Any, pairs: Iterable[Json]) -> None:
    for pair in pairs:
        _value(repeated.add(key=pair["key"]).value, pair.get("value", {}))


def _value(message: Any, value: Json) -> None:
    if "stringValue" in value:
        message.string_value = value["stringValue"]
    elif "intValue" in value:
        message.int_value = int(value["intValue"])
    elif "boolValue" in value:
        message.bool_value = value["boolValue"]
    elif "doubleValue" in value:
        message.double_value = float(value["doubleValue"])
    elif "bytesValue" in value:
        message.bytes_value = base64.b64decode(value["bytesValue"])
    elif "arrayValue" in value:
        message.array_value.SetInParent()
        for item in value["arrayValue"].get("values", ()):
            _value(message.array_value.values.add(), item)
    elif "kvlistValue" in value:
        message.kvlist_value.SetInParent()
        _pairs(message.kvlist_value.values, value["kvlistValue"].get("values", ()))
    else:
        message.SetInParent()
