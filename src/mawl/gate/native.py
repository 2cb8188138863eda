"""Spans that a framework makes for itself, and that the gate adds to."""

from __future__ import annotations

from typing import Any

from opentelemetry import trace
from opentelemetry.trace import Span, StatusCode

from mawl import semconv
from mawl.gate.messages import field


def current(scope: str, operation: str) -> Span | None:
    """For `Call.own_span`: the span that a framework has just opened for a call, if no other call has it."""
    span = trace.get_current_span()
    theirs = span.is_recording() and field(span, "instrumentation_scope", "name") == scope
    if theirs and field(span, "name").partition(" ")[0] == operation:
        return None if semconv.INPUT_DIGEST in field(span, "attributes") else span
    return None


def keep_denied(span: Any) -> None:
    """A framework takes a refusal for a failure like any other, and would relabel it as the span ends."""

    def end(*args: Any, **kwargs: Any) -> None:
        del span.end
        span.set_attribute(semconv.ERROR_TYPE, semconv.POLICY_DENIED)
        span.set_status(StatusCode.ERROR)
        span.end(*args, **kwargs)

    if span.is_recording():
        span.end = end
