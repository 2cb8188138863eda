"""Writes spans to a file that can be committed: without what names the machine or a secret."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import msgspec

from mawl import semconv
from mawl.content.capture import redacted
from mawl.otlp import encode
from mawl.traces import Span

# Where the code ran and who connected to it. No replay or assertion reads these.
_PLACES = "code.", "process.", "host.", "client.", "network.peer.", "net."
_LEFT_OUT = (semconv.EXCEPTION_STACKTRACE, *_PLACES, "http.request.header.", "http.response.header.")
_ERROR = 2


def write(spans: Iterable[Span], path: Path) -> None:
    with path.open("xb") as out:
        out.writelines(map(_line, {(span.trace_id, span.span_id): span for span in spans}.values()))


def _line(span: Span) -> bytes:
    is_ours = span.scope == semconv.SCOPE
    body = {
        "traceId": span.trace_id,
        "spanId": span.span_id,
        **({"parentSpanId": span.parent_id} if span.parent_id else {}),
        "name": span.name if is_ours else redacted(span.name),
        "kind": span.kind,
        "startTimeUnixNano": str(span.start),
        "endTimeUnixNano": str(span.end),
        "attributes": _pairs(span.attributes, is_ours),
        "events": [{"name": name, "attributes": _pairs(values, is_ours)} for name, values in span.events],
        **({"status": {"code": _ERROR, "message": redacted(span.message)}} if span.failed else {}),
    }
    resource = {"attributes": encode.pairs({"service.name": span.service} if span.service else {})}
    texts = msgspec.json.encode(resource), msgspec.json.encode({"name": span.scope})
    head = encode.head(texts[0], None, texts[1], semconv.SCHEMA_URL if is_ours else None)
    return b'{"resourceSpans":[%b%b]}]}]}\n' % (head, msgspec.json.encode(body))


def _pairs(attributes: Mapping[str, Any], is_ours: bool) -> list[Any]:
    """mawl has redacted its own by the app's settings, and a replay compares with them as they are."""
    kept = {key: value for key, value in attributes.items() if not key.startswith(_LEFT_OUT)}
    texts = {key: value for key, value in kept.items() if isinstance(value, str | list | dict)}
    others = {} if is_ours else {key: value for key, value in texts.items() if not key.startswith("mawl.")}
    return encode.pairs(kept | redacted(others))
