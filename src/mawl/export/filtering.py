"""Applies mawl's capture level to spans that other libraries made or wrote on."""

from __future__ import annotations

import functools
import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from opentelemetry.sdk.trace import Event, ReadableSpan
from opentelemetry.trace import Link, Status

from mawl import semconv
from mawl.content import Capture, encode, is_redacted
from mawl.content.markers import REDACTED
from mawl.content.redaction import secrets_version
from mawl.export import allowlist

_LABEL = 80  # characters
_OWN_WITHOUT_CONTENT = allowlist.OWN - semconv.CONTENT
# Content that instrumentors are known to put in a span's name as well
_IN_NAMES = (semconv.MCP_RESOURCE_URI, "url.full", "http.url", "db.query.text", "db.statement")


class EditedSpan(ReadableSpan):
    """A copy of a span with parts replaced. The original is shared with the app's own exporters."""

    def __init__(self, span: ReadableSpan, *, cut: int = 0, **parts: Any) -> None:
        for part in ("name", "attributes", "events", "links", "status"):
            parts.setdefault(part, getattr(span, part))
        super().__init__(
            context=span.context,
            parent=span.parent,
            resource=span.resource,
            kind=span.kind,
            start_time=span.start_time,
            end_time=span.end_time,
            instrumentation_scope=span.instrumentation_scope,
            **parts,
        )
        self._original, self._cut = span, cut

    @property
    def dropped_attributes(self) -> int:
        return self._original.dropped_attributes + self._cut

    @property
    def dropped_events(self) -> int:
        return self._original.dropped_events

    @property
    def dropped_links(self) -> int:
        return self._original.dropped_links


def attributes_of(span: ReadableSpan) -> dict[str, Any]:
    # The SDK's mapping is written in Python, and copying it is ten times as fast as iterating over it.
    return span.attributes.copy()  # type: ignore[attr-defined, no-any-return, unused-ignore]


def is_clean(span: ReadableSpan, attributes: Mapping[str, Any], capture: Capture) -> bool:
    """Whether only the gate wrote on this span. Any code can, while it is the current span."""
    return (
        _is_own(span)
        and attributes.keys() <= (allowlist.OWN if capture.on else _OWN_WITHOUT_CONTENT)
        and not (span.status.description or span.events or span.links)
    )


def held(span: ReadableSpan, capture: Capture) -> ReadableSpan:
    """The span without its content if capture is off, else with its content redacted and capped."""
    attributes, own = attributes_of(span), _is_own(span)
    name, status = str(span.name), span.status
    if not capture.on:
        for key in attributes.keys() & _IN_NAMES:
            name = name.replace(str(attributes[key]), "").strip()
    description = status.description
    if description and not (own and description in _labels(attributes)):
        description = capture.text(description) if capture.on else None
    # The gate has already redacted and capped these.
    done = (allowlist.OWN if capture.on else _OWN_WITHOUT_CONTENT) if own else ()
    return EditedSpan(
        span,
        name=_redacted_text(name, capture),
        attributes=_filtered(attributes, capture, done),
        status=Status(status.status_code, description),
        events=[
            Event(capture.text(str(event.name)), _filtered(event.attributes, capture), event.timestamp)
            for event in span.events
            if capture.on or allowlist.allows_event(str(event.name))
        ],
        links=[Link(link.context, _filtered(link.attributes, capture)) for link in span.links],
    )


def _is_own(span: ReadableSpan) -> bool:
    scope = span.instrumentation_scope
    return scope is not None and scope.name == semconv.SCOPE


def _labels(attributes: Mapping[str, Any]) -> tuple[object, ...]:
    return attributes.get(semconv.ERROR_TYPE), attributes.get(semconv.POLICY_REASON)


def _filtered(attributes: Mapping[str, Any] | None, capture: Capture, done: Any = ()) -> dict[str, Any]:
    kept = {}
    for key, value in attributes.items() if attributes else ():
        allowed = allowlist.allows(key, value)
        if key in done or (key.startswith("mawl.") and (allowed or capture.on)):
            kept[key] = value
        elif allowed or capture.on:
            secret = not allowed and _is_credential(key, capture)
            kept[key] = REDACTED if secret else _redacted(value, capture)
        elif part := allowlist.kept_of(key, value):
            kept[key] = _redacted_text(part, capture)
    return kept


@functools.lru_cache(maxsize=4096)
def _is_credential(key: str, capture: Capture) -> bool:
    return is_redacted(capture.json(encode({key: "a value"})))


def _redacted(value: object, capture: Capture) -> object:
    if isinstance(value, str):
        return _redacted_text(value, capture)
    if isinstance(value, bytes):
        text = value.decode(errors="replace")
        return value if (clean := capture.text(text)) == text else clean
    if isinstance(value, Sequence | Mapping):
        data = encode(value)
        return value if (clean := capture.json(data)) == data.decode() else json.loads(clean)
    return value


def _redacted_text(text: str, capture: Capture) -> str:
    if len(text) > _LABEL:
        return _redacted_anew(text, capture)
    return _redacted_label(text, capture, secrets_version())


@functools.lru_cache(maxsize=4096)
def _redacted_label(text: str, capture: Capture, secrets: int) -> str:
    """The same names and kinds are on span after span."""
    return _redacted_anew(text, capture)


def _redacted_anew(text: str, capture: Capture) -> str:
    """Instrumentors write messages and arguments as JSON, which must still parse afterwards."""
    if text.startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            data = encode(json.loads(text))
            if (clean := capture.json(data)) != data.decode():
                return clean
            text = text if capture.text(text) == text else clean
    return capture.text(text)
