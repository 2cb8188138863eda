"""Reads the spans in one document. A format is recognised by its shape, never by a file's name."""

from __future__ import annotations

import json
import re
from operator import attrgetter
from typing import Any

import msgspec
from msgspec import Raw, Struct, field

from mawl.traces.formats import console, jaeger, otlp
from mawl.traces.span import Span

ACCEPTED = (
    "OTLP JSON, JSON Lines or protobuf, Jaeger JSON, Tempo JSON and the Python SDK's console output, "
    "plain or compressed with gzip or zstd"
)


class NotSpans(ValueError):
    """Well-formed, but not spans in any format that mawl reads."""

    def __init__(self) -> None:
        super().__init__("JSON, but not spans")


class _Document(Struct, gc=False, rename="camel"):
    """The top-level keys of every JSON format. Those that are set tell which one this is."""

    resource_spans: list[otlp.ResourceSpans] | None = None
    batches: list[otlp.ResourceSpans] | None = None  # Tempo v1
    trace: Raw = Raw()  # Tempo v2
    result: Raw = Raw()  # Jaeger API v3
    data: Raw = Raw()  # Jaeger's UI
    processes: Raw = Raw()  # one trace of those
    context: Raw = Raw()  # console output
    scope_spans: Raw = Raw()  # one item of `resourceSpans`
    instrumentation_library_spans: Raw = Raw()
    proto_names: Raw = field(default=Raw(), name="resource_spans")
    resource_logs: Raw = Raw()  # a collector may write all three signals to one file
    resource_metrics: Raw = Raw()


_decode = msgspec.json.Decoder(_Document | list[Raw], strict=False).decode
_JSON = re.compile(rb"\s*[\[{]")
_MAX_WRAPPERS = 4
_TRACE_ID, _SPAN_ID = attrgetter("trace_id"), attrgetter("span_id")


def read(document: bytes) -> list[Span]:
    """The spans of one JSON or protobuf document. Raises `ValueError`, saying what is wrong with it."""
    if is_protobuf(document):
        from mawl.traces.formats import protobuf

        spans = protobuf.read(document)
    else:
        try:
            spans = _read_json(document, 0)
        except RecursionError:
            raise ValueError("nested too deeply") from None
        except msgspec.DecodeError as error:  # no ValueError in msgspec 0.19
            raise ValueError(str(error)) from None
    if not (all(map(_TRACE_ID, spans)) and all(map(_SPAN_ID, spans))):
        raise ValueError("a span has no trace id or no span id")
    return spans


def trace_ids(document: bytes) -> set[str]:
    try:
        found = otlp.trace_ids(document)
    except (msgspec.DecodeError, ValueError, RecursionError):
        found = set()
    return found if found and "" not in found else {span.trace_id for span in read(document)}


def is_protobuf(head: bytes) -> bool:
    # Its first byte is a line feed, as a text file's may be. But text never holds 0x12, the tag of its spans.
    return head.startswith(b"\n") and b"\x12" in head


def _read_json(text: bytes | Raw, depth: int) -> list[Span]:
    if depth > _MAX_WRAPPERS or not _JSON.match(text):
        raise NotSpans
    document = _decode(text)
    if isinstance(document, list):
        return [span for item in document for span in _read_json(item, depth + 1)]
    if (groups := document.resource_spans or document.batches) is not None:
        return otlp.read(groups)
    if document.scope_spans or document.instrumentation_library_spans:
        return otlp.read([msgspec.json.decode(text, type=otlp.ResourceSpans, strict=False)])
    if document.processes:
        return jaeger.read(msgspec.json.decode(text, type=jaeger.Trace, strict=False))
    if b"span_id" in bytes(document.context):
        return [console.read(msgspec.json.decode(text, type=console.ConsoleSpan, strict=False))]
    if document.proto_names:
        return _read_json(json.dumps(json.loads(bytes(text), object_hook=_camel_keys)).encode(), depth + 1)
    if inner := document.trace or document.result or document.data:
        return _read_json(inner, depth + 1)
    if document.resource_spans == [] or document.resource_logs or document.resource_metrics or len(text) <= 4:
        return []  # the last of these is `{}`, an empty export request
    raise NotSpans


def _camel_keys(written: dict[str, Any]) -> dict[str, Any]:
    return {re.sub("_(.)", lambda match: match[1].upper(), key): value for key, value in written.items()}
