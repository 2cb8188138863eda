"""Writes what is known of one call onto its span. Nothing here has a say in whether the call runs."""

from __future__ import annotations

import json
from functools import lru_cache, partial
from typing import TYPE_CHECKING

from opentelemetry import trace
from opentelemetry.trace import INVALID_SPAN, Span, SpanKind, StatusCode

from mawl import semconv
from mawl._internal import clock, diagnostics
from mawl._internal.event_loop import summarize
from mawl.content import encode
from mawl.content.history import EncodedHistory
from mawl.context import items
from mawl.context.actors import Actor
from mawl.decisions import Decision
from mawl.export.unsampled import UnsampledSpan
from mawl.gate import metrics
from mawl.gate.calls import Attributes
from mawl.gate.native import keep_denied
from mawl.gate.runtime import Setup
from mawl.usage import Usage

if TYPE_CHECKING:
    from mawl.policy.monitors import Alarm

_DECISION = (semconv.POLICY_RULE, semconv.POLICY_REASON, semconv.POLICY_NAME, semconv.POLICY_DIGEST)
_TRACED = (semconv.PROVENANCE_ARGUMENTS, semconv.PROVENANCE_TOOLS, semconv.PROVENANCE_SPANS)


@lru_cache(1024)
def decision_attributes(decision: Decision) -> Attributes:
    details = zip(_DECISION, (decision.rule, decision.reason, decision.policy, decision.digest), strict=True)
    traced = zip(
        _TRACED, zip(*((t.argument, t.tool, t.span) for t in decision.traced), strict=True), strict=False
    )
    return {
        **dict(traced),
        semconv.POLICY_DECISION: decision.verdict,
        semconv.POLICY_ENFORCED: decision.enforced,
        **{key: value for key, value in details if value is not None},
    }


class SpanWriter:
    """Attributes gather here until `start`, since samplers see only those and they cost less in one go."""

    __slots__ = (
        "_added",
        "actor",
        "attributes",
        "children",
        "enclosing",
        "is_ours",
        "kept",
        "otel",
        "recording",
        "setup",
        "started",
        "usage",
    )

    def __init__(self, setup: Setup, actor: Actor) -> None:
        self.setup, self.actor = setup, actor
        self.attributes: Attributes = {}
        self._added: Attributes = {}  # since it started
        self.otel: Span = INVALID_SPAN
        self.recording = False  # whether `otel` takes what is written
        self.is_ours = False  # false if `otel` is a framework's span
        self.kept: UnsampledSpan | None = None  # what is written although the sampler said no
        self.started = clock.now()
        self.usage: Usage | None = None
        self.enclosing: SpanWriter | None = None  # of the nearest call around it that has a span
        self.children = 0  # the calls directly inside it whose spans have been written

    def start(self, name: str, kind: SpanKind, native: Span | None) -> None:
        if self.setup.capture.on:
            self.attributes[semconv.CAPTURE] = self.setup.capture.level
        if native is None:
            self.otel = self.new_span(name, kind)
            self.is_ours = True
        else:
            self.otel = native
            native.set_attributes(self.attributes)
        self.recording = self.otel.is_recording()

    def new_span(self, name: str, kind: SpanKind) -> Span:
        return self.setup.telemetry.tracer.start_span(name, kind=kind, attributes=self.attributes)

    @property
    def is_sampled(self) -> bool:
        return self.recording and self.otel.get_span_context().trace_flags.sampled

    @property
    def ids(self) -> trace.SpanContext:
        """Those of the span that is on record, if one is."""
        return self.kept.context if self.kept else self.otel.get_span_context()

    def keep(self, name: str, kind: SpanKind, parent: SpanWriter | None) -> None:
        """Have this span written to mawl's own file or store, although it is not sampled."""
        trace_id = self.otel.get_span_context().trace_id
        above = parent.ids if parent and parent.ids.trace_id == trace_id else None
        self.kept = UnsampledSpan(name, kind, trace_id, above, clock.now() - self.started)
        self.attributes[semconv.UNSAMPLED] = True
        if self.setup.capture.on:
            self.attributes[semconv.CAPTURE] = self.setup.capture.level

    def add(self, attributes: Attributes) -> None:
        """On a span of our own, they are set in one go as it ends. A framework may end its span sooner."""
        self.attributes |= attributes
        if self.is_ours:
            self._added |= attributes
        elif self.recording and self.otel.is_recording():
            self.otel.set_attributes(attributes)

    def add_event(self, name: str, attributes: Attributes) -> None:
        if self.recording:
            self.otel.add_event(name, attributes)
        if self.kept:
            self.kept.add_event(name, attributes)

    def content(self, data: bytes) -> str:
        """Encoded content as an attribute's value: without protected items, redacted and capped."""
        marks = self.actor.marks
        return self.setup.capture.json(items.mask(marks, data) if marks else data)

    def history(self, history: EncodedHistory) -> str:
        marks = self.actor.marks
        version = [(index.key, index.count) for index in marks]
        return self.setup.capture.history(history, partial(items.mask, marks), version)

    def text(self, text: str) -> str:
        marks = self.actor.marks
        return self.setup.capture.text(json.loads(items.mask(marks, encode(text))) if marks else text)

    def vetted(self, attributes: Attributes) -> Attributes:
        """An adapter's own attributes, held to the capture level."""
        return {
            key: self.text(str(value)) if key in semconv.CONTENT else value
            for key, value in attributes.items()
            if value is not None and (self.setup.capture.on or key not in semconv.CONTENT)
        }

    def tokens(self, usage: Usage) -> Attributes:
        self.usage = usage
        return {key: count for key, count in zip(semconv.USAGE, usage, strict=True) if count is not None}

    def log(self, decision: Decision, alarms: tuple[Alarm, ...], **where: object) -> None:
        """Log a decision other than allow, and each alarm, with this span's ids."""
        ids, log = self.ids, diagnostics.logger().warning
        where.update(trace_id=trace.format_trace_id(ids.trace_id), span_id=trace.format_span_id(ids.span_id))
        if decision.verdict != "allow":
            named = {"policy": decision.policy} if decision.policy else {}
            why = {"rule": decision.rule, "reason": decision.reason, **named}
            log("policy_decision", decision=decision.verdict, enforced=decision.enforced, **why, **where)
        for alarm in alarms:
            log("monitor_alarm", **alarm._asdict(), **where)
            self.add_event(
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
        if self.recording:
            self.otel.set_status(StatusCode.ERROR)
        if error is not None and (self.recording or self.kept):
            event: Attributes = {semconv.EXCEPTION_TYPE: kind}
            if self.setup.capture.on:
                summary = summarize(error)
                event[semconv.EXCEPTION_MESSAGE] = self.text(str(summary))
                event[semconv.EXCEPTION_STACKTRACE] = self.text("".join(summary.format()))
            self.add_event(semconv.EXCEPTION_EVENT, event)

    def _count(self) -> None:
        """Let a reader tell that a span is lost: each is counted by the call around it, or says it is not.

        Only a span that has ended counts, so one that outlives that call raises no alarm.
        """
        if self.children or semconv.TASK_ID in self.attributes:
            self.add({semconv.CHILDREN: self.children})
        own, parent, around = self.otel.get_span_context(), getattr(self.otel, "parent", None), self.enclosing
        if parent is None or self.attributes.keys().isdisjoint(semconv.MARKERS):
            return
        if around is None or (theirs := around.otel.get_span_context()).trace_id != own.trace_id:
            self.add({semconv.UNCOUNTED: True})
            return
        is_counted = (
            around.recording
            and own.trace_flags.sampled
            # Each provider has a resource of its own, and may export elsewhere.
            and getattr(self.otel, "resource", None) is getattr(around.otel, "resource", None)
        )
        if is_counted:
            around.children += 1
        else:
            self.add({semconv.UNCOUNTED: True})
        if not is_counted or parent.span_id != theirs.span_id:
            self.add({semconv.ENCLOSING_SPAN: trace.format_span_id(theirs.span_id)})

    def end(self) -> None:
        if self.recording and (self.is_ours or self.otel.is_recording()):
            self._count()
        if self.is_ours:
            if self.recording and self._added:
                self.otel.set_attributes(self._added)
            self.recording = False
            self.otel.end()
        elif self.recording:
            self.recording = False
            if self.attributes.get(semconv.ERROR_TYPE) == semconv.POLICY_DENIED:
                keep_denied(self.otel)
        if self.kept:
            self.setup.telemetry.write_unsampled(self.kept, self.attributes)
        if metrics.wanted():
            metrics.record(self.attributes, clock.now() - self.started, self.usage)

    def disown(self) -> None:
        """In a forked child: the span is the parent process's to write."""
        self.otel, self.recording = trace.NonRecordingSpan(self.otel.get_span_context()), False
        self.kept = None


def error_type(error: BaseException) -> str:
    """An exception's name, as `error.type` has it."""
    kind = type(error)
    return kind.__qualname__ if kind.__module__ == "builtins" else f"{kind.__module__}.{kind.__qualname__}"
