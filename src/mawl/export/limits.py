"""Applies the OTEL_* attribute limits, sparing the attributes that identify a span.

The SDK drops attributes by their order, and a long conversation pushes out the name of the tool
or the decision. So on mawl's own provider the SDK keeps everything, and the limits apply on export.
"""

from __future__ import annotations

import os
from dataclasses import dataclass

from opentelemetry.sdk.trace import ReadableSpan, SpanLimits

from mawl._internal import diagnostics
from mawl.export import allowlist
from mawl.export.filtering import EditedSpan, attributes_of

_HELD_IN_MEMORY = 10_000  # attributes of one open span


@dataclass(frozen=True, slots=True)
class Limits:
    count: int | None
    length: int | None

    @classmethod
    def from_environment(cls) -> Limits | None:
        count, length = _number("ATTRIBUTE_COUNT_LIMIT"), _number("ATTRIBUTE_VALUE_LENGTH_LIMIT")
        return None if count is None and length is None else cls(count, length)

    def apply(self, span: ReadableSpan) -> ReadableSpan:
        attributes = attributes_of(span)
        kept = {key: value for key, value in attributes.items() if allowlist.allows(key, value)}
        for key, value in attributes.items():
            if key not in kept and (self.count is None or len(kept) < self.count):
                kept[key] = self._shortened(value)
        return EditedSpan(span, attributes=kept, cut=len(attributes) - len(kept))

    def _shortened(self, value: object) -> object:
        if isinstance(value, str | bytes):
            return value[: self.length]
        if isinstance(value, list | tuple):
            return [self._shortened(item) for item in value]
        if isinstance(value, dict):
            return {key: self._shortened(item) for key, item in value.items()}
        return value


def for_the_sdk() -> SpanLimits:
    try:
        return SpanLimits(max_span_attributes=_HELD_IN_MEMORY, max_span_attribute_length=SpanLimits.UNSET)
    except ValueError as error:
        diagnostics.warn_once("mawl ignores a span limit that it cannot read", cause=str(error))
        return SpanLimits(128, 128, 128, _HELD_IN_MEMORY, 128, 128, SpanLimits.UNSET, SpanLimits.UNSET)


def _number(limit: str) -> int | None:
    text = (os.environ.get(f"OTEL_SPAN_{limit}") or os.environ.get(f"OTEL_{limit}") or "").strip()
    return int(text) if text.isdecimal() else None
