"""Calls in a workflow that its engine runs again from its history.

A rerun must do what the first run did, though the policy, the clock and other runs have moved on. So whatever
makes a call depart from "allowed at once" is marked in the history, and a rerun goes by those marks.
"""

from __future__ import annotations

import asyncio
import contextvars
import copy
import hashlib
import itertools
import threading
import time
from collections import Counter, OrderedDict
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial
from typing import Any, Protocol
from weakref import WeakKeyDictionary

from opentelemetry.sdk.trace.id_generator import IdGenerator
from opentelemetry.trace import Span, SpanKind

from mawl import approvals, semconv
from mawl._internal.background import in_background
from mawl.context.actors import Actor
from mawl.decisions import Decision, PolicyDenied
from mawl.gate import approval
from mawl.gate.action import OBSERVED, Action
from mawl.gate.calls import ModelCall
from mawl.gate.hosts import Host
from mawl.gate.path import decide_after, shown_to_approver
from mawl.gate.span_writer import SpanWriter, decision_attributes
from mawl.gate.tools import ToolAction
from mawl.policy.enforcer import Admission, Enforcer
from mawl.policy.request import Request
from mawl.state import StateStore
from mawl.state.memory import MemoryStore

REMEMBERED = 100_000  # workflow runs
BLOCKING_SECONDS = (
    1.0  # that a call which is not async may wait for approval; engines take more for a deadlock
)
EARLIER = Decision("deny", "history", "It was refused when the workflow first ran.", enforced=True)
_A_YEAR = 365 * 86400.0

# For each run, how far into its history this process has charged a store in its memory.
_charged: OrderedDict[str, int] = OrderedDict()
# Questions put to approvers, by run and step. They outlast a workflow that is unloaded while it waits.
_questions: OrderedDict[tuple[str, str], Future[approvals.Answer]] = OrderedDict()
_lock = threading.Lock()


class WorkflowHistory(Protocol):
    """What the journal needs of a workflow engine."""

    def replaying(self) -> bool:
        """Whether the code is doing what it has done before, or is being unloaded."""

    def position(self) -> int:
        """How far the run has come. The same code sees the same figure in a rerun."""

    def time_ns(self) -> int:
        """When the code first ran."""

    def mark(self, fact: str) -> bool:
        """Write a fact to the history. When replaying, say whether it is there."""

    def unrestricted(self) -> AbstractContextManager[object]:
        """Lift the engine's bans on imports, files and the like."""


class Journal(Host):
    """One execution of a workflow run's code."""

    awaits_threads = False

    def __init__(self, run_id: str, history: WorkflowHistory) -> None:
        self.history = history
        self.span_ids = _Ids(f"{run_id} spans")
        self._run_id, ids = run_id, _Ids(run_id)
        self.new_id = lambda: f"{ids.generate_span_id():016x}"
        self._charged_up_to = _charged.get(run_id, -1)
        self._last_start = 0
        self._calls: Counter[str] = Counter()
        self._steps: WeakKeyDictionary[Action[Any], Iterator[str]] = WeakKeyDictionary()

    def adopt(self, action: Action[Any]) -> None:
        action.span = _RerunSpanWriter(action.span, self)

    def enforcer(self, action: Action[Any], enforcer: Enforcer) -> Enforcer:
        return _RerunEnforcer(enforcer, self)

    def review(self, action: Action[Any]) -> None:
        answer = None
        if action.awaits_approval and not self.history.replaying():
            request = action.approval_request()
            brief = replace(request, timeout=min(request.timeout, BLOCKING_SECONDS))
            answer = _ask(action, brief).result()
        self._conclude(
            self._step(action), action, answer, shown_to_approver(action) if action.awaits_approval else b""
        )

    async def areview(self, action: Action[Any]) -> None:
        step, shown = self._step(action), shown_to_approver(action) if action.awaits_approval else b""
        asked = self._holds(f"{step}.asked", action.awaits_approval)
        with action.waiting() if action.awaits_approval else nullcontext():
            answer = await self._await_answer(step, action) if asked else None
        self._conclude(step, action, answer, shown)
        if isinstance(action, ToolAction) and not action.decision.blocks and step.endswith(".0"):
            # A time limit is one of the engine's timers, so a rerun sets one just where the first run did.
            limited = bool(action.timeout and action.timeout[1].enforced)
            if self._holds(f"{step}.limited", limited) != limited:
                action.timeout = None if limited else (_A_YEAR, EARLIER)

    def start_time(self) -> int:
        """By the engine's clock, so that a rerun agrees. That stands still in a step, so each is nudged."""
        self._last_start = max(self.history.time_ns(), self._last_start + 1000)
        return min(self._last_start, time.time_ns())

    def is_charged(self, store: StateStore) -> bool:
        """Whether the store has been charged for the code that is running now."""
        if store.shared:
            return self.history.replaying()
        position = self.history.position()
        if position <= self._charged_up_to:
            return self.history.replaying()
        _remember(_charged, self._run_id, max(position, _charged.get(self._run_id, -1)))
        return False

    def _step(self, action: Action[Any]) -> str:
        """Names a decision by its call, that call's number, and the layer. No policy has a say in these."""
        if action not in self._steps:
            name = "model" if isinstance(action.call, ModelCall) else action.call.name
            self._calls[name] += 1
            number = self._calls[name]
            self._steps[action] = (f"mawl.{name}.{number}.{layer}" for layer in itertools.count())
        return next(self._steps[action])

    def _holds(self, fact: str, now: bool) -> bool:
        if self.history.replaying():
            return self.history.mark(fact)
        if now:
            self.history.mark(fact)
        return now

    async def _await_answer(self, step: str, action: Action[Any]) -> approvals.Answer | None:
        """Nothing outside can wake a workflow, so it looks for the answer. A new worker asks again."""
        key, reply, looks = (self._run_id, step), None, 0
        while True:
            if reply is None and action.awaits_approval and not self.history.replaying():
                reply = _questions.get(key) or _ask(action, action.approval_request())
                _remember(_questions, key, reply)
            if self._holds(f"{step}.answered.{looks}", reply is None or reply.done()):
                _questions.pop(key, None)
                return reply.result() if reply else None
            await asyncio.sleep(0.25 * 2 ** min(looks, 5))
            looks += 1

    def _conclude(
        self, step: str, action: Action[Any], answer: approvals.Answer | None, shown: bytes
    ) -> None:
        refused = f"{step}.refused"
        if self.history.replaying():
            _repeat(action, refused=self.history.mark(refused))
        else:
            try:
                if answer:
                    decide_after(answer, action, shown)
            except PolicyDenied:
                self.history.mark(refused)
                raise
            self._holds(refused, action.decision.blocks)
        if isinstance(action, ToolAction) and action.request.secrets:
            if action.decision.verdict != "deny":
                action.span.add({semconv.SECRETS_USED: action.request.secrets})
            action.request.secrets = ()  # a value would end up in the history; the receiver looks it up


def _remember(known: OrderedDict[Any, Any], key: object, value: object) -> None:
    with _lock:
        known[key] = value
        known.move_to_end(key)
        if len(known) > REMEMBERED:
            known.popitem(last=False)


def _ask(action: Action[Any], request: approvals.ApprovalRequest) -> Future[approvals.Answer]:
    """The approver is no part of the workflow, so it gets none of its context."""
    return contextvars.Context().run(in_background, partial(approval.ask, action, request))


def _repeat(action: Action[Any], *, refused: bool) -> None:
    """Make a rerun's decision and charge those of the first run."""
    if refused != action.decision.blocks:
        action.decision = EARLIER if refused else OBSERVED
        action.span.add(decision_attributes(action.decision))
    elif action.awaits_approval:
        action.note_approval(approvals.Answer("approved"))
    action.awaits_approval = False
    if action.admission and (enforcer := action.setup.enforcer):
        (enforcer.refund if refused else enforcer.charge)(action.admission)


class _RerunEnforcer(Enforcer):
    """A rerun rebuilds its own run's accounts. What it shares with other runs has been counted already."""

    def __init__(self, enforcer: Enforcer, journal: Journal) -> None:
        vars(self).update(vars(enforcer))
        self._journal = journal

    @property
    def breaks(self) -> bool:
        return not self._journal.history.replaying() and super().breaks

    def store_of(self, actor: Actor) -> StateStore:
        store = super().store_of(actor)
        return MemoryStore() if self._journal.is_charged(store) else store

    def admit(
        self, request: Request, approved: bool = False, instead_of: Admission | None = None
    ) -> Admission:
        with self._journal.history.unrestricted():
            return super().admit(request, approved, instead_of)


class _Ids(IdGenerator):
    """The same ids in each rerun. The engine's random numbers are left to the app."""

    def __init__(self, seed: str) -> None:
        self._seeds = (f"{seed} {number}".encode() for number in itertools.count())

    def generate_span_id(self) -> int:
        return self.generate_trace_id() >> 64

    def generate_trace_id(self) -> int:
        return int.from_bytes(hashlib.sha256(next(self._seeds)).digest()[:16])


class _RerunSpanWriter(SpanWriter):
    """A span is written by the execution that first gets to its end, and any other leaves it unended."""

    __slots__ = ("journal",)

    def __init__(self, plain: SpanWriter, journal: Journal) -> None:
        super().__init__(plain.setup, plain.actor)
        self.journal = journal

    def new_span(self, name: str, kind: SpanKind) -> Span:
        history = self.journal.history
        tracer: Any = copy.copy(self.setup.telemetry.tracer)
        tracer.id_generator = self.journal.span_ids
        started = self.journal.start_time()
        with history.unrestricted():
            span: Span = tracer.start_span(name, kind=kind, attributes=self.attributes, start_time=started)
        return span

    def log(self, decision: Decision, alarms: Any, **where: object) -> None:
        if not self.journal.history.replaying():
            with self.journal.history.unrestricted():
                super().log(decision, alarms, **where)

    def end(self) -> None:
        if not self.journal.history.replaying():
            with self.journal.history.unrestricted():
                super().end()
