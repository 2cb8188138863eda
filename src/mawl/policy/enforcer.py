"""Decides calls by every policy in force, and charges for them.

The gate drives it live, and a preview drives it over a trace, in the same order: `admit` a call, then
`settle` it; `enter` an agent, then `leave` it.
"""

from __future__ import annotations

import copy
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from decimal import Decimal
from functools import lru_cache
from typing import Self

from mawl._internal.endings import Ending
from mawl.context.actors import Actor
from mawl.context.runs import APP
from mawl.decisions import Check, Decision
from mawl.policy import guards, monitors
from mawl.policy.breakers import Breakers
from mawl.policy.conditions import MISSING, dig
from mawl.policy.directory import CACHED_NAMES
from mawl.policy.engine import Engine, severity
from mawl.policy.manifests import Manifests
from mawl.policy.prices import cost_usd, load_prices
from mawl.policy.request import Kind, Request
from mawl.policy.rules import amount
from mawl.policy.schema import Policy
from mawl.state import MemoryStore, Spending, State, StateStore
from mawl.state.model import add
from mawl.usage import Usage


@dataclass(slots=True)
class Admission:
    """A decision on a request, and whether the call has been charged for."""

    request: Request
    decision: Decision
    charged: bool = False
    alarms: tuple[monitors.Alarm, ...] = ()


class Enforcer:
    def __init__(self, policies: Iterable[Policy], store: StateStore | None = None) -> None:
        self.engines = [Engine(policy) for policy in policies]
        self.enforcing = any(engine.enforcing for engine in self.engines)
        self.manifests = Manifests(self.engines)
        policies = [engine.policy for engine in self.engines]
        budgets = [spec.budget for policy in policies for spec in policy.agents.values() if spec.budget]
        self._has_breakers = any(spec.breaker for policy in policies for spec in policy.tools.values())
        self._monitors = [item for policy in policies for item in policy.monitors.items()]
        self._prices = {model: price for policy in policies for model, price in policy.prices.items()}
        tools = [spec for policy in policies for spec in policy.tools.values()]
        if any(spec.input_schema is not None or spec.output_schema is not None for spec in tools):
            # Importing jsonschema reads files, which a call on an event loop must not. A policy that
            # came pickled, as to a server's worker, was validated elsewhere and has not imported it.
            guards.schema_check({})
        self._counts_calls = bool(budgets)
        self._counts_repeats = any(policy.limits.repeats is not None for policy in policies)
        self._prices_calls = "high_cost" in dict(self._monitors) or any(
            b.cost_usd is not None for b in budgets
        )
        if self._prices_calls:
            load_prices()
        self._summed = lru_cache(CACHED_NAMES)(self._find_summed)
        self.measures_input = self._counts_repeats or bool(self._monitors)  # needs a request's key and size
        self.use(store or MemoryStore())

    def use(self, store: StateStore) -> None:
        """Keep what outlasts a run in this store."""
        self._breakers = Breakers(self.engines, store) if self._has_breakers else None

    def without_breakers(self) -> Self:
        """The same enforcer, for calls whose failures have been counted elsewhere."""
        quiet = copy.copy(self)
        quiet._breakers = None
        return quiet

    def admit(
        self, request: Request, approved: bool = False, instead_of: Admission | None = None
    ) -> Admission:
        """Decide and, if the call will run, charge for it, as one step, so that counts are exact.

        A call that must wait for approval is not charged; admit it again once it is `approved`. For a call
        that has been decided before, `instead_of` is that admission, whose charge is taken back first.
        """
        run = request.actor.run
        if not (instead_of or self.measures_input or request.kind == "delegate" or self._has_totals(request)):
            return self._decide(request, approved)  # there is nothing to count
        refunded = instead_of.request if instead_of and instead_of.charged else None
        with run.lock.current():
            if refunded:
                self._count(refunded, -1)
            if refunded or self._has_totals(request):
                admission = run.stored.update(self._decide_and_charge, request, approved, refunded)
            else:
                admission = self._decide(request, approved)
            if instead_of:
                instead_of.charged = False
            elif self._monitors:
                self._watch(admission)
            if admission.charged:
                self._count(request, 1)
        return admission

    def charge(self, admission: Admission) -> None:
        """Charge for a call that a trace shows to have run, whatever was decided."""
        self._set_charged(admission, True)

    def refund(self, admission: Admission) -> None:
        """Take back the charge for a call that did not run after all."""
        self._set_charged(admission, False)

    def settle(self, admission: Admission, ending: Ending, now: float) -> None:
        """Note how a call ended, for `after` gates, retry limits and breakers."""
        request = admission.request
        if ending == "interrupted":  # it will be entered, and charged, again
            self.refund(admission)
        if request.kind == "model" or ending not in ("ok", "failed"):
            return
        actor, tool = request.actor, request.tool
        if ending == "ok":
            actor.failures.pop(request.name, None)
            if tool and tool not in actor.run.stored.read().succeeded:
                actor.run.stored.update(lambda state: state.succeeded.add(tool))
        else:
            with actor.run.lock.current():
                actor.failures[request.name] = actor.failures.get(request.name, 0) + 1
        if self._breakers and tool:
            self._breakers.count(tool, ending == "ok", now)

    def spend(self, request: Request, provider: str | None, usage: Usage) -> float | None:
        """Charge a finished model call's tokens. Returns its cost, if a policy needs it and it is known."""
        cost = tokens = None
        input_tokens, output_tokens = usage[:2]
        if input_tokens is not None and output_tokens is not None and min(input_tokens, output_tokens) >= 0:
            tokens = input_tokens + output_tokens

        def spend(state: State) -> None:
            for spent in _accounts(state, request.actor):
                spent.tokens += tokens or 0
                spent.cost_usd += cost or 0
                spent.tokens_unknown |= tokens is None
                spent.cost_unknown |= cost is None

        try:
            if tokens is not None and (self._prices_calls or request.actor.run.allowance):
                cost = cost_usd(request.name, provider, usage, self._prices)
        finally:
            request.actor.run.stored.update(spend)
        return cost

    def enter(self, actor: Actor, now: float) -> None:
        """Start the clock of an agent and of those above it, which may have handed off and gone."""
        actor.run.stored.update(_clock, actor, now, 1)

    def leave(self, actor: Actor, now: float) -> None:
        actor.run.stored.update(_clock, actor, now, -1)

    def withholds(self, agent: str, item: str) -> bool:
        return any(engine.withholds(agent, item) for engine in self.engines)

    def _decide(self, request: Request, approved: bool) -> Admission:
        run = request.actor.run
        decision = run.stopped
        for engine in () if decision else self.engines:
            try:
                answer = engine.decide(request)
            except Exception as error:  # an engine that cannot answer has not said yes
                reason = f"The policy could not be applied ({type(error).__name__})."
                answer = engine.answer("deny", Check.ENGINE_ERROR, reason)
            decision = answer if decision is None else max(decision, answer, key=severity)
        assert decision is not None
        if (self._breakers or run.allowance) and not run.stopped:
            decision = max([decision, *self._other_refusals(request)], key=severity)
        verdict = decision.verdict
        runs = verdict == "allow" or not decision.enforced or (verdict == "approve" and approved)
        return Admission(request, decision, runs)

    def _other_refusals(self, request: Request) -> Iterator[Decision]:
        """By a breaker, or by the budget of a caller in another process."""
        if self._breakers and request.tool and (refusal := self._breakers.refusal(request.tool, request.at)):
            yield refusal
        if allowance := request.actor.run.allowance:
            spent = request.state.spent(APP)
            if breach := guards.overspent(request.kind, "the caller", allowance, spent, request.at):
                yield max(self.engines, key=lambda engine: engine.enforcing).answer("deny", *breach)

    def _decide_and_charge(
        self, state: State, request: Request, approved: bool, refunded: Request | None
    ) -> Admission:
        if refunded:
            self.add_to_totals(state, refunded, -1)
        request.snapshot = state
        try:
            admission = self._decide(request, approved)
        finally:
            request.snapshot = None
        if admission.charged:
            self.add_to_totals(state, request, 1)
        return admission

    def _watch(self, admission: Admission) -> None:
        """Raise the monitors' alarms. One that stops the run refuses this call too."""
        request = admission.request
        run = request.actor.run
        for alarm in monitors.watch(self._monitors, request, admission.decision):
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
        if admission.charged and admission.decision.blocks:
            admission.charged = False
            run.stored.update(self.add_to_totals, request, -1)

    def _set_charged(self, admission: Admission, charged: bool) -> None:
        request, sign = admission.request, 1 if charged else -1
        with request.actor.run.lock.current():
            if admission.charged != charged:
                admission.charged = charged
                self._count(request, sign)
                if self._has_totals(request):
                    request.actor.run.stored.update(self.add_to_totals, request, sign)

    def _count(self, request: Request, sign: int) -> None:
        """The part of a charge that ends with the run."""
        actor = request.actor
        if request.kind == "delegate" and not request.starts_root:
            actor.delegations += sign
            actor.run.tasks += sign
        if self._counts_repeats and request.key is not None and request.kind != "model":
            key = request.name, request.key
            actor.repeats[key] = actor.repeats.get(key, 0) + sign

    def _has_totals(self, request: Request) -> object:
        return self._counts_calls or request.actor.run.allowance or self._summed(request.kind, request.name)

    def add_to_totals(self, state: State, request: Request, sign: int) -> None:
        """The part of a charge that is stored: budgets and sums."""
        actor, kind = request.actor, request.kind
        if self._counts_calls or actor.run.allowance:
            is_tool = kind == "tool" or (request.marked and not all(e.marks(request) for e in self.engines))
            for spent in _accounts(state, actor):
                spent.tool_calls += sign * is_tool
                spent.model_calls += sign * (kind == "model")
        for keys in self._summed(kind, request.name):
            value = amount(request, keys)
            if value is None and (given := dig(request.arguments, keys)) is not MISSING and given is not None:
                value = Decimal("Infinity")  # it ran with an amount such as "500", so the sum is not known
            # A negative amount would buy room under a cap, whether or not the tool accepts it.
            if value is not None and value > 0 and (sign > 0 or value.is_finite()):
                path = (request.name, *keys)
                state.sums[path] = add(state.sums.get(path, 0), value.copy_sign(sign))

    def _find_summed(self, kind: Kind, name: str) -> tuple[tuple[str, ...], ...]:
        return tuple({keys for engine in self.engines for keys in engine.summed(kind, name)})


def _accounts(state: State, actor: Actor) -> Iterator[Spending]:
    return map(state.account, set(actor.authority.chain))


def _clock(state: State, actor: Actor, now: float, step: int) -> None:
    for spent in _accounts(state, actor):
        spent.past_seconds, spent.running_since = spent.seconds(now), now
        spent.running += step
