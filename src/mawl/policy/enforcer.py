"""Decides calls by every policy in force, and charges for them.

The gate drives it live, and a preview drives it over a trace, in the same order: `admit` a call, then
`settle` it; `enter` an agent, then `leave` it.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import lru_cache, partial
from typing import Self

from mawl._internal.endings import Ending
from mawl.context import charges
from mawl.context.actors import Actor
from mawl.context.charges import Charge, Place
from mawl.context.runs import CALLER
from mawl.decisions import Check, Decision
from mawl.policy import clocks, guards, monitors
from mawl.policy.after import Gate
from mawl.policy.budgets import Budget
from mawl.policy.directory import CACHED_NAMES
from mawl.policy.engine import Engine, severity
from mawl.policy.estimates import Estimates
from mawl.policy.manifests import Manifests
from mawl.policy.meters import Meter
from mawl.policy.needs import NOTHING, CallNeeds, Needs
from mawl.policy.origin_tracker import Begun, Tracker
from mawl.policy.prices import load_prices
from mawl.policy.request import Request
from mawl.policy.schema import Policy
from mawl.policy.stops import Stops
from mawl.policy.subjects import Grouping
from mawl.state import Measure, State, StateError, StateStore, Transaction
from mawl.state.memory import MemoryStore
from mawl.state.totals import ONE, ZERO, subtract
from mawl.usage import Usage, is_known


@dataclass(slots=True)
class Admission:
    """A decision on a request, and whether the call has been charged for."""

    request: Request
    decision: Decision
    charged: bool = False
    alarms: tuple[monitors.Alarm, ...] = ()
    charges: Sequence[Charge] = ()  # what it is charged, if it is
    opens: Sequence[tuple[Gate, Measure]] = ()  # the `after` gates that its success would
    begun: Begun | None = None  # for following where values come from


def _restricts(engines: list[Engine], tool: str, catch_all: bool) -> bool:
    return any(engine.restricts(tool, catch_all) for engine in engines)


class Enforcer:
    def __init__(self, policies: Iterable[Policy], store: StateStore | None = None) -> None:
        self.engines = [Engine(policy) for policy in policies]
        self.enforcing = any(engine.enforcing for engine in self.engines)
        self.manifests = Manifests(self.engines)
        self.store = store or MemoryStore()
        self.stops: Stops | None = None  # only for live calls
        self.prepaid: Sequence[Charge] | None = None
        self._origins_checked = False
        self.needs = Needs(self.engines)
        rules = (rule for engine in self.engines for rule in engine.policy.rules)
        self.restricts_tools = any(rule.tool and rule.effect != "allow" for rule in rules)
        self.provenance = Tracker.of(self.engines)
        self.restricts = lru_cache(CACHED_NAMES)(partial(_restricts, self.engines))
        policies = [engine.policy for engine in self.engines]
        self._monitors = [item for policy in policies for item in policy.monitors.items()]
        self._estimates = Estimates({model: price for p in policies for model, price in p.prices.items()})
        # These imports read files, which a call on an event loop must not. A policy that came pickled,
        # as to a server's worker, was validated elsewhere and has not imported jsonschema.
        tools = [spec for policy in policies for spec in policy.tools.values()]
        if any(spec.input_schema is not None or spec.output_schema is not None for spec in tools):
            guards.schema_check({})
        if self.needs.prices:
            load_prices()

    def forget(self, store: StateStore) -> None:
        """Start afresh on another store, keeping all that has been compiled."""
        self.store = store
        self._estimates.forget()

    def continuing(self, prepaid: Sequence[Charge], *, origins_checked: bool) -> Self:
        """For a call that another process has admitted, and charged this for. It is charged only the rest."""
        other = copy.copy(self)
        other.prepaid, other._origins_checked = prepaid, origins_checked
        return other

    @property
    def breaks(self) -> bool:
        """Whether breakers count and refuse its calls."""
        return self.prepaid is None

    def store_of(self, actor: Actor) -> StateStore:
        """A run stays with its first store, unless a test or a replay has put a private one in force."""
        return actor.stored[-1].store if actor.stored and self.store.shared else self.store

    # Before a call.

    def admit(
        self, request: Request, approved: bool = False, instead_of: Admission | None = None
    ) -> Admission:
        """Decide and, if the call will run, charge for it, as one step, so that totals are exact.

        A call that must wait for approval is not charged; admit it again once it is `approved`. For a call
        that has been decided before, `instead_of` is that admission, whose charge is taken back first.
        """
        if not (provenance := self.provenance):
            return self._admit(request, approved, instead_of)
        request.found, request.origins_checked = None, self._origins_checked
        if self._needs_origins(request) and (error := provenance.load(request)):
            request.unloaded = error if self.needs.of(request).reads_origins else request.unloaded
        admission = self._admit(request, approved, instead_of)
        if admission.charged:
            self._follow(admission)
        return admission

    def _needs_origins(self, request: Request) -> bool:
        if not (self.provenance and request.actor.stored):
            return False
        return self.needs.of(request).reads_origins or self.provenance.writes(request)

    def _follow(self, admission: Admission) -> None:
        if self.provenance and not admission.begun and admission.request.kind != "model":
            approved = admission.decision.verdict == "approve" and admission.decision.enforced
            admission.begun = self.provenance.begin(admission.request, approved=approved)

    def _admit(self, request: Request, approved: bool, instead_of: Admission | None) -> Admission:
        run = request.actor.run
        needs = self.needs.of(request)
        counted = instead_of or self.needs.input_key or request.kind == "delegate" or run.allowance
        if needs is NOTHING and not (counted or request.unloaded):
            return self._decide(request, approved)
        self._describe(request, needs)
        refusals = (
            list(needs.breakers.refusals(self.store, request.at)) if needs.breakers and self.breaks else []
        )
        refusals += (
            (engine.unavailable(request.unloaded) for engine in self.engines) if request.unloaded else ()
        )
        refunded: Sequence[Charge] = ()
        with run.state.lock.current():
            if instead_of and instead_of.charged:
                refunded = instead_of.charges
                self._set_charged(instead_of, False)
            stored = any(charge.place for charge in refunded) or needs.is_stored(request)
            admission = (
                None
                if stored and not request.unloaded
                else self._admit_in_memory(request, needs, approved, refusals)
            )
        admission = admission or self._admit_in_store(request, needs, approved, refusals, refunded)
        if self._monitors and not instead_of:
            self._watch(admission)
        return admission

    def needs_store(self, request: Request, instead_of: Admission | None = None) -> bool:
        """Whether `admit` may have to wait for a store."""
        needs = self.needs.of(request)
        if (instead_of and any(charge.place for charge in instead_of.charges)) or self._needs_origins(
            request
        ):
            return True
        return needs is not NOTHING and bool(needs.breakers or needs.is_stored(request))

    def refusal(self, request: Request) -> Decision | None:
        """For a request that is `unseen`, and so is never charged."""
        decision = max((engine.decide(request) for engine in self.engines), key=severity)
        return decision if decision.verdict == "deny" else None

    def withholds(self, agent: str, item: str) -> bool:
        return any(engine.withholds(agent, item) for engine in self.engines)

    def _describe(self, request: Request, needs: CallNeeds) -> None:
        request.servers = needs.servers
        if request.kind == "model":
            request.spends = {"model_calls": ONE}
            if self.needs.tokens or request.actor.run.allowance:
                request.spends |= self._amounts(request, self._estimates.usage(request))
        else:
            request.spends = {"tool_calls": ONE} if request.kind == "tool" or needs.counts_as_tool else None

    def _admit_in_memory(
        self,
        request: Request,
        needs: CallNeeds,
        approved: bool,
        refusals: Sequence[Decision],
        stored: Mapping[Place, State] | None = None,
    ) -> Admission:
        """Decide on the run's own state and these `stored` ones, and charge the run's own. Hold its lock."""
        request.states = self._without_prepaid(request, stored or {}) if self.prepaid else stored
        try:
            admission = self._decide(request, approved, refusals)
            parts = [part for _, part in needs.totals] + self._allowance(request)
            found = charges.merged(
                charge
                for part in parts
                if not request.ungated or isinstance(part, Meter)
                for charge in part.charges(request)
                if charge.place is None or stored is not None
                # An unknown cost would outlast a call that then fails. It is charged once the call has run.
                if charge.amount.is_finite() or charge.measure.what != "cost_usd"
            )
        finally:
            request.states = None
        admission.charges = self._beyond_prepaid(found) if self.prepaid else found
        if needs.opens and self.prepaid is None:
            admission.opens = [(gate, opening) for gate in needs.opens if (opening := gate.opening(request))]
        runs, admission.charged = admission.charged, False
        self._set_charged(admission, runs)
        return admission

    def _admit_in_store(
        self,
        request: Request,
        needs: CallNeeds,
        approved: bool,
        refusals: Sequence[Decision],
        refunded: Sequence[Charge],
    ) -> Admission:
        actor, lock = request.actor, request.actor.run.state.lock
        store, tried = self.store_of(actor), list[Admission]()
        is_its_own = any(stored.store is store for stored in actor.stored)

        def take_back() -> None:
            with lock.current():
                while tried:
                    self._set_charged(tried.pop(), False)

        def attempt(transaction: Transaction) -> tuple[Callable[[], None], dict[Place, State]]:
            take_back()
            absorb = actor.read(transaction) if is_its_own else lambda: None
            request.tainted = actor.taint_by_others(transaction)
            charges.in_store((), refunded)(transaction)
            with lock.current():
                subjects = {subject for _, subject in needs.subjects(request)}
                states: dict[Place, State] = {subject: transaction.read(subject) for subject in subjects}
                tried.append(admission := self._admit_in_memory(request, needs, approved, refusals, states))
            if admission.charged:
                charges.in_store(admission.charges, ())(transaction)
            return absorb, states

        try:
            absorb, states = store.transact(attempt)
        except StateError as error:
            take_back()
            needing = {engine for engine, _ in needs.subjects(request)}
            refusals = [*(engine.unavailable(error) for engine in needing), *refusals]
            with lock.current():
                return self._admit_in_memory(request, needs, approved, refusals)
        except BaseException:
            take_back()
            raise
        absorb()
        actor.run.state.last_read |= {s: state for s, state in states.items() if s and s.per != charges.GATE}
        return tried[0]

    def _decide(self, request: Request, approved: bool, refusals: Sequence[Decision] = ()) -> Admission:
        run = request.actor.run
        stopped = decision = (self.stops and self.stops.known and self.stops.refusal(request)) or run.stopped
        for engine in () if decision else self.engines:
            try:
                answer = engine.decide(request)
            except Exception as error:  # an engine that cannot answer has not said yes
                reason = f"The policy could not be applied ({type(error).__name__})."
                answer = engine.answer("deny", Check.ENGINE_ERROR, reason)
            decision = answer if decision is None else max(decision, answer, key=severity)
        assert decision is not None
        if (refusals or run.allowance) and not stopped:
            strictest = max(self.engines, key=lambda engine: engine.enforcing)
            breaches = filter(None, (budget.breach(request) for budget in self._allowance(request)))
            others = (strictest.answer("deny", *breach) for breach in breaches)
            unavailable = (refusal for refusal in refusals if refusal.rule == Check.STATE)
            decision = max([*unavailable, decision, *refusals, *others], key=severity)
        verdict = decision.verdict
        runs = verdict == "allow" or not decision.enforced or (verdict == "approve" and approved)
        return Admission(request, decision, runs)

    def _watch(self, admission: Admission) -> None:
        """Raise the monitors' alarms. One that stops the run refuses this call too."""
        request = admission.request
        run = request.actor.run
        with run.state.lock.current():
            self._count(request, -admission.charged)  # the monitors add this call themselves
            alarms = list(monitors.watch(self._monitors, request, admission.decision))
            self._count(request, admission.charged)
        for alarm in alarms:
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
        if admission.decision.blocks:
            self.refund(admission)

    # After a call.

    def charge(self, admission: Admission) -> None:
        """Charge for a call that a trace shows to have run, whatever was decided."""
        if self._set_charged(admission, True):
            self._write(admission.request, admission.charges, (), restricts=True)
        self._follow(admission)

    def refund(self, admission: Admission) -> None:
        """Take back the charge for a call that did not run after all."""
        if self._set_charged(admission, False):
            self._write(admission.request, (), admission.charges, restricts=False)

    def note_result(self, admission: Admission, result: object) -> None:
        """Keep those of the gates that a call opens whose `when` its result meets."""
        admission.opens = [(gate, opening) for gate, opening in admission.opens if gate.accepts(result)]

    def settle(self, admission: Admission, ending: Ending, now: float) -> None:
        """Note how a call ended, for `after` gates, retry limits and breakers."""
        request = admission.request
        if ending == "interrupted":  # it will be entered, and charged, again
            self.refund(admission)
        elif request.kind == "model":
            if ending == "failed":  # a request that fails is not billed
                self._replace_estimate(admission, {}, now)
        elif ending in ("ok", "failed"):
            self._count_ending(admission, ending == "ok", now)
            # Not sooner, or an inner layer of the same call would find that it needed no approval.
            if admission.begun and self.provenance:
                self.provenance.note_approval(request, admission.begun)

    def spend(
        self,
        admission: Admission,
        usage: Usage | None,
        now: float,
        reply_bytes: int | None = None,
        answered_by: object = None,
    ) -> tuple[float | None, bool]:
        """Charge a model call's usage in place of what it held. With none, estimate it from the reply.

        Returns its cost, if a policy needs that and it is known, and whether the charge is an estimate.
        """
        request, known = admission.request, is_known(usage)
        if not (self.needs.tokens or request.actor.run.allowance):
            return None, False
        if usage and known:
            self._estimates.learn(request.name, usage)
        used = usage if usage and known else self._estimates.usage(request, reply_bytes)
        amounts = self._amounts(request, used, answered_by)
        self._replace_estimate(admission, amounts, now)
        cost = amounts.get("cost_usd")
        return float(cost) if known and cost is not None and cost.is_finite() else None, not known

    def _amounts(self, request: Request, usage: Usage, answered_by: object = None) -> dict[str, Decimal]:
        priced = self.needs.prices or "cost_usd" in (request.actor.run.allowance or ())
        return self._estimates.amounts(request, usage, answered_by, priced=priced)

    def _replace_estimate(self, admission: Admission, amounts: Mapping[str, Decimal], now: float) -> None:
        request = admission.request
        held = [charge for charge in admission.charges if charge.measure.what in ("tokens", "cost_usd")]
        admission.charges = [charge for charge in admission.charges if charge not in held]
        spent = [c for budget in self._budgets(request) for c in budget.charges_for(request, amounts, now)]
        if self.needs.billed_cost and (cost := amounts.get("cost_usd")) and cost.is_finite():
            places = monitors.COST_GROUPING.places(request, self.engines[0].facts)
            spent += [Charge(place, monitors.COST, cost, now) for place in places]
        more = any(amount > (request.spends or {}).get(key, ZERO) for key, amount in amounts.items())
        self._add(request, charges.merged(spent), held, restricts=more)

    def _count_ending(self, admission: Admission, succeeded: bool, now: float) -> None:
        request, actor = admission.request, admission.request.actor
        state = actor.run.state
        if succeeded:
            actor.failures.pop(request.name, None)
            if tool := request.tool:
                state.succeeded.add(tool)
            if admission.opens:
                opened = (
                    charge for gate, opening in admission.opens for charge in gate.open(request, opening, now)
                )
                self._add(request, charges.merged(opened), (), restricts=False)
        else:
            with state.lock.current():
                actor.failures[request.name] = actor.failures.get(request.name, 0) + 1
        if self.needs.store and self.breaks and (breakers := self.needs.of(request).breakers):
            state.writing = breakers.count(self.store, succeeded, now)

    # Agents.

    def enter(self, actor: Actor, now: float) -> bool:
        """An agent starts. Returns whether its clock does, so that it must `leave`."""
        if turn := actor.conversation:
            actor.note_hand_off(turn)
            actor.continue_counts(turn)
        timed = self.needs.clocks or "seconds" in (actor.run.allowance or ())
        if timed:
            clocks.move(actor, now, running=1)
        return timed

    def leave(self, actor: Actor, context: Mapping[str, object], now: float) -> None:
        clocks.move(actor, now, running=-1)
        self.charge_time(actor, context, now)

    def pause(self, actor: Actor) -> None:
        """An agent is interrupted, and may be resumed in any process."""
        if self.needs.counts and (turn := actor.conversation) and turn.name.source:
            actor.run.state.writing = turn.pause(actor.name, actor.counts())

    def wait(self, actor: Actor, now: float, step: int) -> None:
        """Stop the clocks while a call waits for a person (1), and start them again (-1)."""
        clocks.move(actor, now, waiting=step)

    def charge_time(self, actor: Actor, context: Mapping[str, object], now: float) -> None:
        """Move what is on the clocks of an agent, and of those above it, to their budgets."""
        request, state = Request("delegate", actor.name, actor, {}, None, now, context), actor.run.state
        with state.lock.current():
            taken = clocks.take(actor, now)
            timed = (
                (budget, {"seconds": taken.get(budget.owner, ZERO)}) for budget in self._budgets(request)
            )
            spent = charges.merged(
                c for budget, time in timed for c in budget.charges_for(request, time, now)
            )
            charges.in_memory(state.own, spent, (), now)
        self._write(request, spent, (), restricts=True)

    # Charging.

    def _budgets(self, request: Request) -> list[Budget]:
        owners = request.actor.authority.owners
        own = (budget for engine in self.engines for owner in owners for budget in engine.budgets(owner))
        return [*own, *self._allowance(request)]

    def _allowance(self, request: Request) -> list[Budget]:
        """The budget that a caller in another process had left."""
        allowance = request.actor.run.allowance
        return [Budget(CALLER, allowance, Grouping(), self.engines[0].facts)] if allowance else []

    def _set_charged(self, admission: Admission, charged: bool) -> bool:
        """Make or take back the part of a charge that is in memory. Returns whether that changed anything."""
        request = admission.request
        state = request.actor.run.state
        with state.lock.current():
            if admission.charged == charged:
                return False
            admission.charged = charged
            self._count(request, 1 if charged else -1)
            added, taken = (admission.charges, ()) if charged else ((), admission.charges)
            charges.in_memory(state.own, added, taken, request.at)
        return True

    def _count(self, request: Request, sign: int) -> None:
        """The counts that limits read."""
        actor = request.actor
        if request.kind == "delegate" and not request.starts_root:
            (actor.original or actor).delegations += sign
            actor.run.tasks += sign
        if self.needs.repeats and request.key is not None and request.kind != "model":
            key = request.name, request.key
            actor.repeats[key] = actor.repeats.get(key, 0) + sign

    def _add(
        self, request: Request, added: Sequence[Charge], taken: Sequence[Charge], *, restricts: bool
    ) -> None:
        state = request.actor.run.state
        with state.lock.current():
            charges.in_memory(state.own, added, taken, request.at)
        self._write(request, added, taken, restricts=restricts)

    def _write(
        self, request: Request, added: Sequence[Charge], taken: Sequence[Charge], *, restricts: bool
    ) -> None:
        if any(charge.place for charge in (*added, *taken)):
            change = charges.in_store(added, taken)
            request.actor.run.state.writing = self.store_of(request.actor).write(change, restricts=restricts)

    def _without_prepaid(self, request: Request, stored: Mapping[Place, State]) -> dict[Place, State]:
        states = copy.deepcopy({**stored, None: request.actor.run.state.own})
        for charge in self.prepaid or ():
            if charge.place in states:
                charge.take_from(states[charge.place], request.at)
        return states

    def _beyond_prepaid(self, found: list[Charge]) -> list[Charge]:
        paid = {charge[:2]: charge.amount for charge in self.prepaid or ()}
        more = (c._replace(amount=subtract(c.amount, paid.get(c[:2], ZERO))) for c in found)
        return [charge for charge in more if not charge.amount.is_nan() and charge.amount > 0]
