"""Creates steps, with the timing and outcome that spans of every dialect record."""

from __future__ import annotations

import re

from mawl import semconv
from mawl.traces.dialects.content import NOTHING, Content, RecordedStep
from mawl.traces.dialects.values import text
from mawl.traces.model import Delegation, Mode, Outcome, Step, StepKind
from mawl.traces.span import Span

# Control-flow exceptions. Instrumentors record them as errors all the same.
_NOT_FAILURES: dict[str, Outcome] = {
    semconv.POLICY_DENIED: "denied",
    "PolicyDenied": "denied",
    "ParentCommand": "ok",
    "Command": "ok",
    "GraphInterrupt": "interrupted",
    "GraphBubbleUp": "interrupted",
    "NodeInterrupt": "interrupted",
    "Interrupt": "interrupted",
    "InterruptException": "interrupted",
    "ApprovalRequired": "interrupted",
    "CallDeferred": "interrupted",
    "CancelledError": "cancelled",
    "GeneratorExit": "cancelled",
    "KeyboardInterrupt": "cancelled",
    "AbortError": "cancelled",
}
_LEADING_TYPE = re.compile(r"\(?([A-Z]\w*)[(:]")


def new_step(kind: StepKind, name: object, span: Span, given: object = None, produced: object = None) -> Step:
    step = RecordedStep(
        kind=kind,
        name=name if type(name) is str and name else str(name or span.name or kind),
        span_id=span.span_id,
        start=span.start,
        end=span.end if span.end > span.start else span.start,
        attributes=span.attributes,
        events=span.events,
        given=NOTHING if given is None else Content(given),
        produced=NOTHING if produced is None else Content(produced),
    )
    if span.failed or span.events or semconv.ERROR_TYPE in span.attributes:
        _read_outcome(step, span)
    return step


def inferred_agent(name: str, span_id: str, first: Step) -> Step:
    """The run of an agent that has no span, starting with its first call."""
    return RecordedStep(
        kind="agent",
        name=name,
        span_id=span_id,
        start=first.start,
        end=first.end,
        inferred=True,
        given=NOTHING,
        produced=NOTHING,
    )


def fail(step: Step, error: str = semconv.TOOL_ERROR, message: object = None) -> None:
    """Record a failure that the span's status does not show."""
    if step.outcome == "ok":
        step.outcome, step.error = "failed", error
        step.error_message = message if isinstance(message, str) else None


def delegate(tool: Step, target: str, mode: Mode) -> None:
    """Mark a tool call as asking for a delegation. An empty target is whichever agent starts next."""
    tool.delegation = Delegation(source="", target=target, mode=mode, span_id=tool.span_id, via=tool)


def _read_outcome(step: Step, span: Span) -> None:
    raised = next((fields for name, fields in reversed(span.events) if name == semconv.EXCEPTION_EVENT), None)
    error = text(span.attributes.get(semconv.ERROR_TYPE))
    # Some instrumentors end a tool that raised with OK. An agent or a model client may have recovered.
    if not (span.failed or error or (raised is not None and step.kind == "tool")):
        return
    exception = text(raised.get(semconv.EXCEPTION_TYPE)) if raised else None
    leading = match[1] if (match := _LEADING_TYPE.match(span.message)) else None
    error = (error if error != "_OTHER" else None) or exception
    step.outcome = _NOT_FAILURES.get((error or leading or "").rpartition(".")[2], "failed")
    if step.outcome in ("failed", "denied"):
        step.error = error
        message = text(raised.get(semconv.EXCEPTION_MESSAGE)) if raised else None
        step.error_message = message or span.message or None
