"""Holds calls to every policy in force, and keeps the run's accounts.

The gate drives it live, and a preview drives it over a trace, in the same order: `admit` a call, then
`settle` it; `enter` an agent, then `leave` it.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from decimal import Decimal
from functools import lru_cache
from typing import Literal

from mawl.policy import guards, monitors
from mawl.policy.conditions import MISSING, dig
from mawl.policy.decision import Check, Decision
from mawl.policy.directory import CACHED_NAMES
from mawl.policy.engine import Engine, severity
from mawl.policy.manifests import Manifests
from mawl.policy.prices import cost_usd
from mawl.policy.request import Kind, Request
from mawl.policy.rules import amount
from mawl.policy.schema import Policy
from mawl.policy.state import APP, Actor, Spending, add

Ending = Literal["ok", "failed", "interrupted", "cancelled"]


@dataclass(slots=True)
class Admission:
    request: Request
    decision: Decision
    charged: bool = False
    alarms: tuple[monitors.Alarm, ...] = ()


class Referee:
    def __init__(self, policies: Iterable[Policy]) -> None:
        self.engines = [Engine(policy) for policy in policies]
        self.enforcing = any(engine.enforcing for engine in self.engines)
        self.manifests = Manifests(self.engines)
        policies = [engine.policy for engine in self.engines]
        budgets = [spec.budget for policy in policies for spec in policy.agents.values() if spec.budget]
        self._monitors = [item for policy in policies for item in policy.monitors.items()]
        self._prices = {model: price for policy in policies for model, price in policy.prices.items()}
        self._counts_calls = bool(budgets)
        self._counts_repeats = any(policy.limits.repeats is not None for policy in policies)
        self._prices_calls = "high_cost" in dict(self._monitors) or any(
            b.cost_usd is not None for b in budgets
        )
        self._summed = lru_cache(CACHED_NAMES)(self._find_summed)

    def admit(self, request: Request, *, approved: bool = False, again: bool = False) -> Admission:
        """Decide and, if the call will run, charge for it, as one step, so that counts are exact.

        A call that must wait for approval is not charged; admit it `again` once it is `approved`.
        """
        run = request.actor.run
        with run.ledger.lock:
            admission = Admission(request, run.stopped or self._decide(request))
            if self._monitors and not again:
                self._watch(admission)
            verdict = admission.decision.verdict
            if verdict == "allow" or not admission.decision.enforced or (verdict == "approve" and approved):
                self._charge(request, 1)
                admission.charged = True
        return admission

    def charge(self, admission: Admission) -> None:
        """Charge for a call that a trace shows to have run, whatever was decided."""
        with admission.request.actor.run.ledger.lock:
            if not admission.charged:
                admission.charged = True
                self._charge(admission.request, 1)

    def refund(self, admission: Admission) -> None:
        """Take back the charge for a call that did not run after all."""
        with admission.request.actor.run.ledger.lock:
            if admission.charged:
                admission.charged = False
                self._charge(admission.request, -1)

    def settle(self, admission: Admission, ending: Ending, now: float) -> None:
        request = admission.request
        if ending == "interrupted":  # it will be entered, and charged, again
            self.refund(admission)
        if request.kind == "model" or ending not in ("ok", "failed"):
            return
        actor, tool = request.actor, request.tool
        with actor.run.ledger.lock:
            if ending == "ok":
                actor.failures.pop(request.name, None)
                if tool:
                    actor.run.ledger.succeeded.add(tool)
            else:
                actor.failures[request.name] = actor.failures.get(request.name, 0) + 1
        if self.manifests.has_breakers:
            self.manifests.count_toward_breaker(request, ending == "ok", now)

    def spend(
        self,
        request: Request,
        provider: str | None,
        input_tokens: int | None,
        output_tokens: int | None,
        cache_read_tokens: int | None = None,
    ) -> float | None:
        """Charge a finished model call's tokens. Returns its cost, if a policy needs it and it is known."""
        cost = tokens = None
        if input_tokens is not None and output_tokens is not None and min(input_tokens, output_tokens) >= 0:
            tokens = input_tokens + output_tokens
        try:
            if tokens is not None and (self._prices_calls or request.actor.run.allowance):
                counts = input_tokens or 0, output_tokens or 0, cache_read_tokens or 0
                cost = cost_usd(request.name, provider, *counts, self._prices)
        finally:
            with request.actor.run.ledger.lock:
                for spent in _accounts(request.actor):
                    spent.tokens += tokens or 0
                    spent.cost_usd += cost or 0
                    spent.tokens_unknown |= tokens is None
                    spent.cost_unknown |= cost is None
        return cost

    def enter(self, actor: Actor, now: float) -> None:
        """Start the clock of an agent and of those above it, which may have handed off and gone."""
        with actor.run.ledger.lock:
            for spent in _accounts(actor):
                if not spent.running:
                    spent.running_since = now
                spent.running += 1

    def leave(self, actor: Actor, now: float) -> None:
        with actor.run.ledger.lock:
            for spent in _accounts(actor):
                spent.past_seconds, spent.running_since = spent.seconds(now), now
                spent.running -= 1

    def _decide(self, request: Request) -> Decision:
        decision = None
        for engine in self.engines:
            try:
                answer = engine.decide(request)
            except Exception as error:  # an engine that cannot answer has not said yes
                reason = f"The policy could not be applied ({type(error).__name__})."
                answer = engine.answer("deny", Check.ENGINE_ERROR, reason)
            decision = answer if decision is None else max(decision, answer, key=severity)
        assert decision is not None
        if self.manifests.has_breakers and (tripped := self.manifests.tripped(request)):
            decision = max(decision, tripped, key=severity)
        run = request.actor.run
        if run.allowance:
            spent = run.ledger.spent_by(APP)
            if breach := guards.overspent(request.kind, "the caller", run.allowance, spent, request.at):
                decision = max(decision, self._strictest().answer("deny", *breach), key=severity)
        return decision

    def _strictest(self) -> Engine:
        return max(self.engines, key=lambda engine: engine.enforcing)

    def _watch(self, admission: Admission) -> None:
        run = admission.request.actor.run
        for alarm in monitors.watch(self._monitors, admission.request, admission.decision):
            stopping = [
                engine
                for engine in self.engines
                for name, monitor in engine.policy.monitors.items()
                if name == alarm.monitor and alarm.stops and monitor.stop and engine.enforcing
            ]
            admission.alarms += (alarm._replace(stops=bool(stopping)),)
            if stopping:
                reason = f"The run was stopped by the {alarm.monitor} monitor."
                run.stopped = stopping[0].answer("deny", Check.MONITOR, reason)
                admission.decision = max(admission.decision, run.stopped, key=severity)

    def _charge(self, request: Request, sign: int) -> None:
        actor, kind = request.actor, request.kind
        if kind == "delegate" and not request.starts_root:
            actor.delegations += sign
            actor.run.tasks += sign
        if self._counts_calls or actor.run.allowance:
            is_tool = kind == "tool" or (request.marked and not all(e.marks(request) for e in self.engines))
            for spent in _accounts(actor):
                spent.tool_calls += sign * is_tool
                spent.model_calls += sign * (kind == "model")
        if self._counts_repeats and request.key is not None and kind != "model":
            key = request.name, request.key
            actor.repeats[key] = actor.repeats.get(key, 0) + sign
        for keys in self._summed(kind, request.name):
            value = amount(request, keys)
            if value is None and (given := dig(request.arguments, keys)) is not MISSING and given is not None:
                value = Decimal("Infinity")  # it ran with an amount such as "500", so the sum is not known
            # A negative amount would buy room under a cap, whether or not the tool accepts it.
            if value is not None and value > 0 and (sign > 0 or value.is_finite()):
                sums, path = actor.run.ledger.sums, (request.name, *keys)
                sums[path] = add(sums.get(path, 0), value.copy_sign(sign))

    def _find_summed(self, kind: Kind, name: str) -> tuple[tuple[str, ...], ...]:
        return tuple({keys for engine in self.engines for keys in engine.summed(kind, name)})


def _accounts(actor: Actor) -> Iterator[Spending]:
    return map(actor.run.ledger.spent_by, set(actor.authority.chain))
