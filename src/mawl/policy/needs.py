"""What the policies in force need of their state, in all and for one call. The rest costs nothing."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from mawl.context.actors import Actor, Authority
from mawl.context.runs import RunState
from mawl.policy.after import Gate
from mawl.policy.breakers import Breakers
from mawl.policy.budgets import Budget
from mawl.policy.directory import CACHED_NAMES
from mawl.policy.engine import Engine
from mawl.policy.globs import matcher
from mawl.policy.meters import Meter
from mawl.policy.request import SERVER_PENDING, SERVER_UNKNOWN, Kind, Request
from mawl.state import Subject


class CallNeeds(NamedTuple):
    """As far as that is known from a call's name and its caller."""

    totals: tuple[tuple[Engine, Meter | Budget | Gate], ...] = ()
    taint_readers: tuple[Engine, ...] = ()
    reads_origins: bool = False
    opens: tuple[Gate, ...] = ()
    breakers: Breakers | None = None
    counts_as_tool: bool = False  # a delegation that one policy takes for a plain tool call
    servers: tuple[str, ...] = ()
    outlasts_runs: bool = False  # one of its totals is stored even outside a conversation

    def is_stored(self, request: Request) -> bool:
        return bool(self.outlasts_runs or request.actor.stored) and any(self.subjects(request))

    def subjects(self, request: Request) -> Iterator[tuple[Engine, Subject]]:
        """The stored records that a call is decided on, and for which policy."""
        stored = request.actor.stored
        for engine, part in self.totals:
            if stored or part.grouping.needs_store:
                yield from ((engine, place) for place in part.reads(request) if place)
        yield from ((engine, one.subject) for engine in self.taint_readers for one in stored)


NOTHING = CallNeeds()


class Needs:
    def __init__(self, engines: Sequence[Engine]) -> None:
        self._engines = engines
        self._of_call = lru_cache(CACHED_NAMES)(self._find)
        policies = [engine.policy for engine in engines]
        agents = [spec for policy in policies for spec in policy.agents.values()]
        tools = [spec for policy in policies for spec in policy.tools.values()]
        budgets = [budget for spec in agents for budget in spec.budgets]
        rules = [rule for engine in engines for rule in engine.rules.all]
        pers = [meter.grouping.per for rule in rules for meter in rule.meters.values()]
        gates = [gate for engine in engines for gate in engine.gates]
        limited = {key for p in policies for key, limit in p.limits if limit is not None}

        self.repeats = "repeats" in limited
        self.counts = bool(limited & {"fan_out", "tasks", "repeats", "retries"})
        self.input_key = self.repeats or any(policy.monitors for policy in policies)  # and its size
        self.billed_cost = any("high_cost" in policy.monitors for policy in policies)
        self.prices = self.billed_cost or any(budget.cost_usd is not None for budget in budgets)
        self.tokens = self.prices or any(budget.tokens is not None for budget in budgets)
        self.clocks = any(budget.seconds is not None for budget in budgets)
        self.protected_items = any(t.output == "protected" for t in tools) or any(a.context for a in agents)
        self.per = any(pers) or any(budget.per for budget in budgets)
        self.store = self.per or any(spec.breaker for spec in tools)  # even outside conversations
        self.any_state = bool(pers or budgets or gates or self.protected_items) or any(
            r.reads_taint or r.reads_origins for r in rules
        )
        self.resumed_run = (  # a run that is resumed must find what it had used
            self.counts
            or self.billed_cost
            or ("run",) in pers
            or any(budget.per_paths in ((), ("run",)) for budget in budgets)
            or any(not gate.spec.within for gate in gates)
        )
        self._binds_delegates = bool(budgets) or any(spec.passes is not None for spec in agents)

    def of(self, call: Request) -> CallNeeds:
        return self._of_call(call.actor.authority, call.kind, call.name, call.via, call.server, call.marked)

    def earlier_hand_off(self, agent: str) -> bool:
        """Whether an earlier turn may have handed control to this agent, from one that restricts it."""
        return self._binds_delegates and any(
            engine.policy.default == "allow"
            or engine.rules.about("delegate", agent)
            or any(matcher(spec.delegates_to or ())(agent) for spec in engine.policy.agents.values())
            for engine in self._engines
        )

    def _find(
        self, authority: Authority, kind: Kind, name: str, via: str | None, server: str | None, marked: bool
    ) -> CallNeeds:
        engines = self._engines
        request = Request(kind, name, Actor(RunState(), authority), server=server, via=via, marked=marked)
        plans = [(engine, engine.plan(form)) for engine in engines for form in engine.forms(request)]
        tool = request.tool
        breakers = Breakers(tool, engines) if tool else None
        needs = CallNeeds(
            totals=tuple(dict.fromkeys((engine, part) for engine, plan in plans for part in plan.totals)),
            taint_readers=tuple(engine for engine, plan in plans if plan.reads_taint),
            reads_origins=any(plan.reads_origins for _, plan in plans),
            opens=tuple(gate for engine in engines for gate in engine.gates if tool and gate.opened_by(tool)),
            breakers=breakers if breakers and breakers.specs else None,
            counts_as_tool=len(plans) > len(engines),
            outlasts_runs=any(part.grouping.needs_store for _, plan in plans for part in plan.totals),
        )
        return needs._replace(servers=self._servers(server)) if any(needs) else NOTHING

    def _servers(self, address: str | None) -> tuple[str, ...]:
        """What the policies call a server. One that they do not name is the empty name."""
        if address is None or address == SERVER_PENDING:
            return ()
        if address == SERVER_UNKNOWN:
            return (address,)
        return tuple(sorted({engine.directory.server(address) or "" for engine in self._engines}))
