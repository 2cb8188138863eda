"""Work that a workflow hands to another worker, which may be in another process.

The worker gets the agent, a copy of the run's own totals and the call that is in progress, but none of its
input. It decides that call again on the final arguments, without a second span or charge. What else it
spends goes back with its result, and so into the history, from which a rerun rebuilds those totals.
Totals that are in a store, such as a conversation's, it charges there itself.
"""

from __future__ import annotations

import hashlib
import hmac
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

import msgspec
from opentelemetry import context, trace
from opentelemetry.trace import Span, SpanKind
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from mawl import semconv
from mawl._internal import clock
from mawl._internal.contextmanagers import contextmanager
from mawl.approvals import Answer
from mawl.context import charges
from mawl.context.charges import Charge, Place
from mawl.context.stored import Turn, TurnName
from mawl.decisions import Decision
from mawl.gate import models, remote, runtime
from mawl.gate.action import Action
from mawl.gate.calls import ModelCall, ToolCall
from mawl.gate.current import current
from mawl.gate.hosts import Host
from mawl.gate.scopes import acting_as
from mawl.gate.span_writer import SpanWriter
from mawl.gate.tools import ToolAction
from mawl.policy.enforcer import Enforcer
from mawl.policy.request import SERVER_PENDING
from mawl.state import Measure, saved
from mawl.state.totals import SUCCEEDED

_TRACE = TraceContextTextMapPropagator()


class _Tool(msgspec.Struct, omit_defaults=True):
    name: str
    call_id: str | None = None
    over_mcp: bool = False
    origins_checked: bool = False


class _Envelope(msgspec.Struct, omit_defaults=True):
    caller: remote.Caller
    trace: dict[str, str]
    # The rest is believed only of a trusted sender.
    allowance: dict[str, float] = {}
    totals: str | None = None
    charged: list[tuple[Place, Measure, Decimal, float]] = []  # for the call in progress
    turn: TurnName | None = None
    tool: _Tool | None = None
    model: bool = False
    approved: str | None = None  # what an approver has agreed to: the digest of the arguments, or the model
    reply_to: str | None = None


class Dispatch:
    """The sender's end. Make one only inside a run."""

    def __init__(self, reply_to: str | None) -> None:
        """`reply_to` names a request to the app's own workers. Only they get the totals, and report."""
        action = models.in_progress() or current.get()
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
        spent, state = saved.loads(report.decode()), self._actor.run.state
        if spent.tainted:
            self._actor.taint(injected=spent.injected)
        with state.lock.current():
            charges.in_memory(state.own, charges.as_charges(spent.totals, None), (), clock.now())

    def _describe_call(self, action: Action[Any]) -> None:
        envelope, admission = self._envelope, action.admission
        envelope.model = isinstance(action.call, ModelCall) and not action.ended
        if isinstance(action, ToolAction) and not action.ended:
            call = action.call
            envelope.tool = _Tool(
                call.name, call.call_id, call.server == SERVER_PENDING, bool(action.tracker)
            )
        if action.is_approved:
            envelope.approved = _subject(action)
        if action.setup.enforcer:
            envelope.totals = saved.dumps(saved.Saved(False, False, self._actor.totals()))
            envelope.turn = turn.portable() if (turn := self._actor.conversation) else None
            if (envelope.tool or envelope.model) and admission and admission.charged:
                envelope.charged = [charge[:4] for charge in admission.charges]


class Receipt(Host):
    """The worker's end."""

    def __init__(self, header: bytes, purpose: str, *, from_own_worker: bool) -> None:
        """With a key, only a signed header is trusted. Without one, that of the app's own workers is."""
        signature, _, packed = header.decode().partition(" ")
        envelope = msgspec.json.decode(packed, type=_Envelope)
        signed = hmac.compare_digest(signature.encode(), remote.signature(purpose, packed).encode())
        trusted = signed if remote.signs() else from_own_worker
        if not trusted:
            envelope = _Envelope(envelope.caller, envelope.trace)
        elif envelope.totals:
            envelope.caller.budget = envelope.allowance  # the totals say how much of the rest is left
        self._envelope, self._task = envelope, remote.stand_in(envelope.caller, trusted=trusted)
        self._known = saved.loads(envelope.totals).totals if envelope.totals else []
        self._task.actor.run.state.restore(self._known, clock.now())
        if envelope.turn and runtime.setup:
            self._task.actor.resume(Turn(runtime.setup.store, envelope.turn))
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
        with self.hosting(), acting_as(self._task, spans):
            yield

    def report(self) -> tuple[str, bytes] | None:
        """The sender's id and what to give its `settle`, if anything more was spent or learnt here."""
        envelope, actor, now = self._envelope, self._task.actor, clock.now()
        own = Measure(SUCCEEDED, kind="tool", name=self.tool or "")  # that is for the sender to say
        spent = [pair for pair in actor.run.state.beyond(self._known, now) if pair[0] != own]
        tainted = (actor.tainted, actor.injected) != (envelope.caller.tainted, envelope.caller.injected)
        if not (envelope.reply_to and (tainted or spent)):
            return None
        return envelope.reply_to, saved.dumps(
            saved.Saved(tainted, tainted and actor.injected, spent)
        ).encode()

    def awaits_model(self) -> bool:
        return self._envelope.model and self._is_outermost(current.get())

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
        action.span = _Continued(action.span)

    def enforcer(self, action: Action[Any], enforcer: Enforcer) -> Enforcer:
        if not isinstance(action.span, _Continued):
            return enforcer
        prepaid, tool = [Charge(*charge) for charge in self._envelope.charged], self._envelope.tool
        return enforcer.continuing(prepaid, origins_checked=bool(tool and tool.origins_checked))

    def review(self, action: Action[Any]) -> None:
        enforcer, admission, approved = action.setup.enforcer, action.admission, self._envelope.approved
        if not (enforcer and admission and isinstance(action.span, _Continued)):
            return
        if action.awaits_approval and approved and approved == _subject(action):
            action.note_approval(Answer("approved"))
            action.decide(admission.request, approved=True, again=True)
        if isinstance(action.call, ModelCall):
            enforcer.refund(admission)  # the sender charges for it, and for its tokens

    def _is_outermost(self, place: Action[Any] | None) -> bool:
        return place is not None and place.parent is None and place.task is self._task


def _subject(action: Action[Any]) -> str | None:
    """What an approval is for, in a form that another process arrives at too."""
    if isinstance(action.call, ModelCall):
        return action.admission.request.name if action.admission else None
    if action.data is None:
        return None
    return remote.signature("approval", action.data.decode()) or hashlib.sha256(action.data).hexdigest()


class _Continued(SpanWriter):
    """The call has its span at the sender. Only a refusal here, which the sender cannot record, gets one."""

    __slots__ = ("_kind", "_name", "_plain")

    def __init__(self, plain: SpanWriter) -> None:
        super().__init__(plain.setup, plain.actor)
        self._plain = plain

    def start(self, name: str, kind: SpanKind, native: Span | None) -> None:
        self._name, self._kind = name, kind
        self.otel = trace.NonRecordingSpan(trace.get_current_span().get_span_context())

    def keep(self, name: str, kind: SpanKind, parent: SpanWriter | None) -> None:
        self._name, self._kind = name, kind

    def log(self, decision: Decision, alarms: Any, **where: object) -> None:
        if decision.blocks:
            super().log(decision, alarms, **where)

    def end(self) -> None:
        attributes, plain = self.attributes, self._plain
        allowed = attributes.get(semconv.POLICY_DECISION, "allow") == "allow"
        if attributes.get(semconv.ERROR_TYPE) == semconv.POLICY_DENIED and not allowed:
            plain.attributes = attributes
            plain.start(self._name, self._kind, None)
            if not plain.is_sampled:
                plain.keep(self._name, self._kind, None)
            plain.failure(semconv.POLICY_DENIED)
            plain.end()
