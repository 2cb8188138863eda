"""Writes what is known of one call onto its span. Nothing here has a say in whether the call runs."""

from __future__ import annotations

import json
import time
import traceback
from functools import lru_cache
from typing import TYPE_CHECKING

from opentelemetry import trace
from opentelemetry.trace import Span, SpanKind, StatusCode

from mawl import diagnostics, semconv
from mawl.content import encode
from mawl.gate import metrics
from mawl.gate.calls import Attributes, Usage
from mawl.gate.memory import Memory
from mawl.gate.native import keep_denied
from mawl.gate.runtime import Setup
from mawl.policy.decision import Decision

if TYPE_CHECKING:
    from mawl.policy.monitors import Alarm

_USAGE = (semconv.INPUT_TOKENS, semconv.OUTPUT_TOKENS, semconv.CACHE_READ_TOKENS, semconv.REASONING_TOKENS)
_DECISION = (semconv.POLICY_RULE, semconv.POLICY_REASON, semconv.POLICY_NAME, semconv.POLICY_DIGEST)


@lru_cache(1024)
def decision_attributes(decision: Decision) -> Attributes:
    details = zip(_DECISION, (decision.rule, decision.reason, decision.policy, decision.digest), strict=True)
    return {
        semconv.POLICY_DECISION: decision.verdict,
        semconv.POLICY_ENFORCED: decision.enforced,
        **{key: value for key, value in details if value is not None},
    }


class Recording:
    """Attributes gather here until `start`, since samplers see only those and they cost less in one go."""

    __slots__ = ("attributes", "memory", "owns_span", "setup", "span", "started", "usage")

    def __init__(self, setup: Setup, memory: Memory) -> None:
        self.setup = setup
        self.memory = memory
        self.attributes: Attributes = {}
        self.span: Span = trace.INVALID_SPAN
        self.owns_span = False
        self.started = time.monotonic()
        self.usage: Usage | None = None

    def start(self, name: str, kind: SpanKind, native: Span | None) -> None:
        if self.setup.capture.on:
            self.attributes[semconv.CAPTURE] = self.setup.capture.level
        if native is None:
            self.span = self.new_span(name, kind)
            self.owns_span = True
        else:
            self.span = native
            native.set_attributes(self.attributes)

    def new_span(self, name: str, kind: SpanKind) -> Span:
        return self.setup.telemetry.tracer.start_span(name, kind=kind, attributes=self.attributes)

    def add(self, attributes: Attributes) -> None:
        self.attributes.update(attributes)
        if self.span is not trace.INVALID_SPAN and self.span.is_recording():
            self.span.set_attributes(attributes)

    def content(self, data: bytes) -> str:
        return self.setup.capture.json(self.memory.mask(data) if self.memory.items else data)

    def text(self, text: str) -> str:
        return self.setup.capture.text(
            json.loads(self.memory.mask(encode(text))) if self.memory.items else text
        )

    def vetted(self, attributes: Attributes) -> Attributes:
        """An adapter's own attributes, held to the capture level."""
        return {
            key: self.text(str(value)) if key in semconv.CONTENT else value
            for key, value in attributes.items()
            if value is not None and (self.setup.capture.on or key not in semconv.CONTENT)
        }

    def tokens(self, usage: Usage) -> None:
        self.usage = usage
        self.add({key: count for key, count in zip(_USAGE, usage, strict=True) if count is not None})

    def decided(self, decision: Decision, subject: str, alarms: tuple[Alarm, ...]) -> None:
        """Log a decision other than allow, and each alarm, whether or not the span is sampled."""
        ids = self.span.get_span_context()
        where = {
            "call": subject,
            "agent": self.attributes.get(semconv.DELEGATION_FROM) or self.attributes.get(semconv.AGENT_NAME),
            "trace_id": trace.format_trace_id(ids.trace_id),
            "span_id": trace.format_span_id(ids.span_id),
        }
        if decision.verdict != "allow":
            diagnostics.logger().warning(
                "policy_decision",
                decision=decision.verdict,
                enforced=decision.enforced,
                rule=decision.rule,
                reason=decision.reason,
                policy=decision.policy,
                **where,
            )
        for alarm in alarms:
            diagnostics.logger().warning("monitor_alarm", **alarm._asdict(), **where)
            self.span.add_event(
                semconv.MONITOR_EVENT,
                {
                    semconv.MONITOR_NAME: alarm.monitor,
                    semconv.MONITOR_VALUE: float(alarm.value),
                    semconv.MONITOR_THRESHOLD: float(alarm.threshold),
                    semconv.MONITOR_STOPPED: alarm.stops,
                },
            )

    def failure(self, kind: str, error: BaseException | None = None) -> None:
        self.add({semconv.ERROR_TYPE: kind})
        if not self.span.is_recording():
            return
        self.span.set_status(StatusCode.ERROR)
        if error is not None:
            event: Attributes = {semconv.EXCEPTION_TYPE: kind}
            if self.setup.capture.on:
                summary = traceback.TracebackException.from_exception(error)  # survives a broken __str__
                event[semconv.EXCEPTION_MESSAGE] = self.text(str(summary))
                event[semconv.EXCEPTION_STACKTRACE] = self.text("".join(summary.format()))
            self.span.add_event(semconv.EXCEPTION_EVENT, event)

    def end(self) -> None:
        if self.owns_span:
            self.span.end()
        elif self.attributes.get(semconv.ERROR_TYPE) == semconv.POLICY_DENIED:
            keep_denied(self.span)
        if metrics.wanted():
            metrics.record(self.attributes, time.monotonic() - self.started, self.usage)


def error_type(error: BaseException) -> str:
    kind = type(error)
    return kind.__qualname__ if kind.__module__ == "builtins" else f"{kind.__module__}.{kind.__qualname__}"
