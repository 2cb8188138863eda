"""Work that a workflow hands to another worker, which may be in another process.

The worker gets the agent, a copy of the run's accounts and the call that is in progress, but none of its
input. It decides that call again on the final arguments, without a second span or charge. What else it
spends goes back with its result, and so into the history, from which a rerun rebuilds the accounts.
"""

from __future__ import annotations

import hmac
import time
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

import msgspec
from opentelemetry import context, trace
from opentelemetry.trace import Span, SpanKind
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from mawl import semconv
from mawl.contextmanagers import contextmanager
from mawl.gate import conversations, models, remote, runtime
from mawl.gate.action import Action
from mawl.gate.calls import ModelCall, ToolCall
from mawl.gate.durable.journal import without_breakers
from mawl.gate.recording import Recording
from mawl.gate.scopes import acting_as
from mawl.gate.tools import ToolAction
from mawl.policy.decision import Decision
from mawl.policy.request import SERVER_PENDING
from mawl.policy.state import Ledger, add

_TRACE = TraceContextTextMapPropagator()
_COUNTS = ("tool_calls", "model_calls", "tokens", "cost_usd")


class _Tool(msgspec.Struct, omit_defaults=True):
    name: str
    call_id: str | None = None
    over_mcp: bool = False


class _Envelope(msgspec.Struct, omit_defaults=True):
    caller: remote.Caller
    trace: dict[str, str]
    # The rest is believed only of a trusted sender.
    allowance: dict[str, float] = {}
    before: str | None = None  # the accounts without the call in progress
    after: str | None = None  # and with it
    tool: _Tool | None = None
    model: bool = False
    approved: str | None = None  # what an approver has agreed to: the digest of the arguments, or the model
    reply_to: str | None = None


class Dispatch:
    """The sender's end. Make one only inside a run."""

    def __init__(self, reply_to: str | None) -> None:
        """`reply_to` names a request to the app's own workers. Only they get the accounts, and report."""
        action = models.in_progress() or runtime.current.get()
        assert action
        self._actor = action.task.actor
        self._envelope = envelope = _Envelope(
            remote.describe(action, with_scope=bool(reply_to) or remote.signs()), {}
        )
        _TRACE.inject(envelope.trace)
        if reply_to:
            envelope.reply_to, envelope.allowance = reply_to, self._actor.run.allowance or {}
            self._describe_call(action)

    def header(self, purpose: str) -> bytes:
        """A signature holds only for the same `purpose`. It does not expire, since work may wait for days."""
        packed = msgspec.json.encode(self._envelope).decode()
        return f"{remote.signature(purpose, packed)} {packed}".encode()

    def settle(self, report: bytes) -> None:
        """Charge the run for what the worker has spent."""
        spent = Ledger()
        conversations.restore(spent, report.decode())
        if spent.tainted:
            self._actor.taint(injected=spent.injected)
        ledger = self._actor.run.ledger
        if not (ledger.conversation and any(host.is_charged() for host in runtime.hosts.get())):
            ledger.absorb(spent, time.monotonic())

    def _describe_call(self, action: Action[Any]) -> None:
        envelope, ledger, now = self._envelope, self._actor.run.ledger, time.monotonic()
        envelope.model = isinstance(action.call, ModelCall) and not action.ended
        if isinstance(action, ToolAction) and not action.ended:
            envelope.tool = _Tool(action.call.name, action.call.call_id, action.call.server == SERVER_PENDING)
        if action.recording.attributes.get(semconv.APPROVAL_OUTCOME) == "approved":
            envelope.approved = _subject(action)
        if (referee := action.setup.referee) is None:
            return
        with ledger.lock:
            envelope.before = conversations.save(ledger, now)
            if (envelope.tool or envelope.model) and action.admission and action.admission.charged:
                referee.refund(action.admission)
                envelope.before, envelope.after = conversations.save(ledger, now), envelope.before
                referee.charge(action.admission)


class Receipt(runtime.Host):
    """The worker's end."""

    def __init__(self, header: bytes, purpose: str, *, from_own_worker: bool) -> None:
        """With a key, only a signed header is trusted. Without one, that of the app's own workers is."""
        signature, _, packed = header.decode().partition(" ")
        envelope = msgspec.json.decode(packed, type=_Envelope)
        signed = hmac.compare_digest(signature.encode(), remote.signature(purpose, packed).encode())
        trusted = signed if remote.signs() else from_own_worker
        if not trusted:
            envelope = _Envelope(envelope.caller, envelope.trace)
        elif envelope.before:
            envelope.caller.budget = envelope.allowance  # the accounts say how much of the rest is left
        self._envelope, self._task = envelope, remote.stand_in(envelope.caller, trusted=trusted)
        if envelope.before:
            conversations.restore(self._task.actor.run.ledger, envelope.before)
        self._continued: Action[Any] | None = None

    @property
    def tool(self) -> str | None:
        """The name of the tool whose call this work is part of."""
        return self._envelope.tool.name if self._envelope.tool else None

    @property
    def continues_a_call(self) -> bool:
        return bool(self._envelope.tool or self._envelope.model)

    @contextmanager
    def active(self) -> Iterator[None]:
        spans = _TRACE.extract(self._envelope.trace, context.get_current())
        with runtime.hosted_by(self), acting_as(self._task, spans):
            yield

    def report(self) -> tuple[str, bytes] | None:
        """The sender's id and what to give its `settle`, if anything more was spent or learnt here."""
        envelope, actor, now = self._envelope, self._task.actor, time.monotonic()
        known = Ledger()
        if state := (envelope.after if self._continued else None) or envelope.before:
            conversations.restore(known, state)
        spent = _since(known, actor.run.ledger)
        spent.succeeded.discard(self.tool or "")  # that is for the sender to say
        spent.tainted = (actor.tainted, actor.injected) != (envelope.caller.tainted, envelope.caller.injected)
        spent.injected = spent.tainted and actor.injected
        news = spent.tainted or spent.sums or spent.spending or spent.succeeded
        return (
            (envelope.reply_to, conversations.save(spent, now).encode())
            if news and envelope.reply_to
            else None
        )

    def awaits_model(self) -> bool:
        return self._envelope.model and self._is_outermost(runtime.current.get())

    def adopt(self, action: Action[Any]) -> None:
        if not self._is_outermost(action.parent):
            return
        call, tool = action.call, self._envelope.tool
        if isinstance(call, ToolCall) and tool and not self._continued:
            if call.call_id and call.call_id == tool.call_id:
                call.name = tool.name  # frameworks prefix and rename tools
            if call.name != tool.name and not (tool.over_mcp and call.server):
                return
            self._continued = action
        elif not (isinstance(call, ModelCall) and self._envelope.model):
            return
        action.recording = _Continued(action.recording)
        if referee := action.setup.referee:
            action.setup = action.setup.with_referee(without_breakers(referee))

    def review(self, action: Action[Any]) -> None:
        referee, admission, approved = action.setup.referee, action.admission, self._envelope.approved
        if not (referee and admission and isinstance(action.recording, _Continued)):
            return
        if action.awaits_approval and approved and approved == _subject(action):
            action.recording.add({semconv.APPROVAL_OUTCOME: "approved"})
            action.admit(admission.request, approved=True, again=True)
        if isinstance(action.call, ModelCall):
            referee.refund(admission)  # the sender charges for it, and for its tokens

    def _is_outermost(self, place: Action[Any] | None) -> bool:
        return place is not None and place.parent is None and place.task is self._task


def _subject(action: Action[Any]) -> str | None:
    if action.admission is None:
        return None
    request = action.admission.request
    return request.name if request.kind == "model" else request.key


def _since(earlier: Ledger, now: Ledger) -> Ledger:
    """What one ledger holds beyond another. Time is left out, since the sender's clock has run meanwhile."""
    more = Ledger()
    with now.lock:
        more.succeeded = now.succeeded - earlier.succeeded
        for path, total in now.sums.items():
            if total > (known := earlier.sums.get(path, Decimal(0))):
                more.sums[path] = add(total, known.copy_negate())
        for agent, spent in now.spending.items():
            was = earlier.spent_by(agent)
            for name in _COUNTS:
                if (extra := getattr(spent, name) - getattr(was, name)) > 0:
                    setattr(more.spent_by(agent), name, extra)
            for name in "tokens_unknown", "cost_unknown":
                if getattr(spent, name) > getattr(was, name):
                    setattr(more.spent_by(agent), name, True)
    return more


class _Continued(Recording):
    """The call has its span at the sender. Only a refusal here, which the sender cannot record, gets one."""

    __slots__ = ("_kind", "_name", "_plain")

    def __init__(self, plain: Recording) -> None:
        super().__init__(plain.setup, plain.memory)
        self._plain = plain

    def start(self, name: str, kind: SpanKind, native: Span | None) -> None:
        self._name, self._kind = name, kind
        self.span = trace.NonRecordingSpan(trace.get_current_span().get_span_context())

    def decided(self, decision: Decision, *details: Any) -> None:
        if decision.blocks:
            self._plain.attributes, self._plain.span = self.attributes, self.span
            self._plain.decided(decision, *details)

    def end(self) -> None:
        attributes = self.attributes
        allowed = attributes.get(semconv.POLICY_DECISION, "allow") == "allow"
        if attributes.get(semconv.ERROR_TYPE) == semconv.POLICY_DENIED and not allowed:
            self._plain.attributes = attributes
            self._plain.start(self._name, self._kind, None)
            self._plain.failure(semconv.POLICY_DENIED)
            self._plain.end()
