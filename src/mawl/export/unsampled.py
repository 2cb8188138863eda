"""A span that the sampler left out, and that mawl's own file or store gets all the same."""

from __future__ import annotations

import os
import time

from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import Event, ReadableSpan
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import SpanContext, SpanKind, Status, StatusCode, TraceFlags
from opentelemetry.util.types import AttributeValue

from mawl import semconv

_SCOPE = InstrumentationScope(semconv.SCOPE, schema_url=semconv.SCHEMA_URL)


class UnsampledSpan:
    """It never becomes the current span, so that what the sampler left out below it stays out."""

    def __init__(
        self, name: str, kind: SpanKind, trace_id: int, parent: SpanContext | None, seconds_ago: float
    ) -> None:
        trace_id = trace_id or int.from_bytes(os.urandom(16))
        self.context = SpanContext(
            trace_id, int.from_bytes(os.urandom(8)), False, TraceFlags(TraceFlags.SAMPLED)
        )
        self._name, self._kind, self._parent = name, kind, parent
        self._start = time.time_ns() - int(seconds_ago * 1e9)
        self._events: list[Event] = []

    def add_event(self, name: str, attributes: dict[str, AttributeValue]) -> None:
        self._events.append(Event(name, attributes))

    def ended(self, attributes: dict[str, AttributeValue], resource: Resource) -> ReadableSpan:
        return ReadableSpan(
            self._name,
            self.context,
            self._parent,
            resource,
            attributes,
            self._events,
            kind=self._kind,
            status=Status(StatusCode.ERROR if semconv.ERROR_TYPE in attributes else StatusCode.UNSET),
            start_time=self._start,
            end_time=time.time_ns(),
            instrumentation_scope=_SCOPE,
        )
