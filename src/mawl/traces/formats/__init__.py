"""Reads the spans in one document. A format is recognised by its shape, never by a file's name."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress
from operator import attrgetter
from typing import Any

import msgspec
from msgspec import Raw, Struct, field

from mawl.traces.formats import jaeger, otlp, records
from mawl.traces.span import Span

ACCEPTED = (
    "OTLP JSON, JSON Lines or protobuf, the Python SDK's console output, and the exports of Jaeger, Tempo, "
    "Langfuse, MLflow, Phoenix and ClickHouse, plain or compressed with gzip or zstd"
)


class Partial(list[Span]):
    """The spans of a document which says that it lacks others."""

    def __init__(self, spans: list[Span], reason: str) -> None:
        super().__init__(spans)
        self.reason = reason


class Page(list[Span]):
    """The spans of a document which says that a next page follows."""


class NotSpans(ValueError):
    """Well-formed, but not spans in any format that mawl reads."""

    def __init__(self) -> None:
        super().__init__("JSON, but not spans")


class _Document(Struct, gc=False, rename="camel"):
    """The top-level keys of the formats that have a decoder of their own, and of what is put around them."""

    resource_spans: list[otlp.ResourceSpans] | None = None
    batches: list[otlp.ResourceSpans] | None = None  # Tempo v1
    trace: Raw = Raw()  # Tempo v2
    result: Raw = Raw()  # Jaeger API v3
    data: Raw = Raw()  # Jaeger's UI
    processes: Raw = Raw()  # one trace of those
    scope_spans: Raw = Raw()  # one item of `resourceSpans`
    instrumentation_library_spans: Raw = Raw()
    proto_names: Raw = field(default=Raw(), name="resource_spans")
    resource_logs: Raw = Raw()  # a collector may write all three signals to one file
    resource_metrics: Raw = Raw()
    scoring: Raw = Raw()  # a report of mawl's, written beside the traces
    status: Raw = Raw()  # Tempo's
    errors: Raw = Raw()  # Jaeger's


_decode = msgspec.json.Decoder(_Document | list[Raw], strict=False).decode
_JSON = re.compile(rb"\s*[\[{]")
_WRAPPED = re.compile(rb'[\s\[]*\{\s*"(resourceSpans|batches|data|result|trace|spans)"')
_MAX_WRAPPERS = 5
_TRACE_ID, _SPAN_ID = attrgetter("trace_id"), attrgetter("span_id")


def read(document: bytes) -> list[Span]:
    """The spans of one JSON or protobuf document. Raises `ValueError`, saying what is wrong with it."""
    if is_protobuf(document):
        from mawl.traces.formats import protobuf

        spans = protobuf.read(document)
    else:
        spans = _read_any_json(document)
    if not (all(map(_TRACE_ID, spans)) and all(map(_SPAN_ID, spans))):
        raise ValueError("a span has no trace id or no span id")
    return spans


def trace_ids(document: bytes) -> set[str]:
    """Those of `read`, found more quickly in the commonest formats."""
    found: set[str] = set()
    with suppress(msgspec.DecodeError, ValueError, RecursionError):
        if _WRAPPED.match(document):
            found = otlp.trace_ids(document)
        else:
            value = msgspec.json.decode(document)
            found = set(map(records.trace_id, value if isinstance(value, list) else [value]))
    return found if found and "" not in found else {span.trace_id for span in read(document)}


def is_protobuf(head: bytes) -> bool:
    # Its first byte is a line feed, as a text file's may be. But text never holds 0x12, the tag of its spans.
    return head.startswith(b"\n") and b"\x12" in head


def _read_any_json(document: bytes) -> list[Span]:
    try:
        spans = _read_json(document, 0)
        if spans is None and _JSON.match(document):
            spans = _read_records(msgspec.json.decode(document), 0)
    except RecursionError:
        raise ValueError("nested too deeply") from None
    except msgspec.DecodeError as error:  # no ValueError in msgspec 0.19
        raise ValueError(str(error)) from None
    except (TypeError, AttributeError, LookupError, OverflowError):
        raise ValueError("a span has a field of the wrong type") from None
    if spans is None:
        raise NotSpans
    return spans


def _read_json(text: bytes | Raw, depth: int) -> list[Span] | None:
    """`None` unless it is OTLP or Jaeger's format."""
    if depth > _MAX_WRAPPERS or not _JSON.match(text):
        return None
    document = _decode(text)
    if isinstance(document, list):
        return _joined(_read_json(item, depth + 1) for item in document)
    if (groups := document.resource_spans or document.batches) is not None:
        return otlp.read(groups)
    if document.scope_spans or document.instrumentation_library_spans:
        return otlp.read([msgspec.json.decode(text, type=otlp.ResourceSpans, strict=False)])
    if document.processes:
        return jaeger.read(msgspec.json.decode(text, type=jaeger.Trace, strict=False))
    if document.proto_names:
        return _read_json(msgspec.json.encode(otlp.camel_keys(msgspec.json.decode(text))), depth + 1)
    if inner := document.trace or document.result or document.data:
        spans = _read_json(inner, depth + 1)
        if spans == []:  # the key may mean something else here
            return _read_records(msgspec.json.decode(text), depth) or []
        return spans and _with_what_it_lacks(spans, document)
    other_signal = document.resource_logs or document.resource_metrics or document.scoring
    # The last of these is `{}`, an empty export request.
    return [] if other_signal or document.resource_spans == [] or len(text) <= 4 else None


def _with_what_it_lacks(spans: list[Span], wrapper: _Document) -> list[Span]:
    if wrapper.trace and bytes(wrapper.status) in (b'"PARTIAL"', b"1"):
        return Partial(spans, "Tempo marked this trace as partial")
    if wrapper.errors and msgspec.json.decode(wrapper.errors):
        return Partial(spans, "Jaeger reported an error with these traces, so some may be missing")
    return spans


def _read_records(value: Any, depth: int) -> list[Span] | None:
    """Records of spans, under whatever keys a tool or a script has put them."""
    if isinstance(value, str) and value.startswith('{"') and "panId" in value:  # a message in CloudWatch
        value = msgspec.json.decode(value)
    if depth > _MAX_WRAPPERS or not isinstance(value, dict | list):
        return None
    if isinstance(value, list):
        if any(map(records.is_span, value)):
            return [records.read(item) for item in value if not records.is_log(item)]
        return [span for item in value for span in _read_records(item, depth + 1) or ()] or None
    if (rows := records.rows(value)) is not None:
        return _read_records(rows, depth + 1)
    if records.is_span(value) or records.is_log(value):
        return [] if records.is_log(value) else [records.read(value)]
    # A trace may hold its spans twice, once without their content, and its content may look like spans.
    inner = [value[key] for key in ("observations", "spans", "data") if value.get(key)][:1] or value.values()
    spans = [span for one in inner for span in _read_records(one, depth + 1) or ()]
    return (Page(spans) if _has_next_page(value) else spans) if spans else None


def _has_next_page(answer: dict[str, Any]) -> bool:
    meta = answer["meta"] if isinstance(answer.get("meta"), dict) else {}  # Langfuse's
    cursor = answer.get("next_cursor") or answer.get("next_page_token") or meta.get("cursor")
    return bool(cursor or meta.get("page", 0) < meta.get("totalPages", 0))


def _joined(parts: Iterator[list[Span] | None]) -> list[Span] | None:
    """The spans of a list whose items are all alike. `None` if its first item is not spans."""
    if (spans := next(parts, [])) is None:
        return None
    for part in parts:
        if part is None:
            raise ValueError("one item of a list of spans or traces is neither")
        spans += part
    return spans
