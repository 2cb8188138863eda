"""A rule's `sum.args.*` or `count`: which earlier calls it adds up, and what this one adds."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from decimal import Decimal
from functools import lru_cache
from typing import get_args

from mawl.context.charges import Charge, Place
from mawl.policy import totals
from mawl.policy.conditions import MISSING, Condition, Test, dig, number
from mawl.policy.directory import CACHED_NAMES
from mawl.policy.globs import matcher
from mawl.policy.request import SERVER_UNKNOWN, Kind, Request
from mawl.policy.schema import Rule
from mawl.policy.subjects import Facts, Grouping
from mawl.state import Measure, State, Total
from mawl.state.totals import COUNT, INFINITE, ONE, ZERO, add, added, decimal


class Meter:
    def __init__(self, rule: Rule, condition: Condition, grouping: Grouping, facts: Facts) -> None:
        self.what, self.keys = condition.path.removeprefix("sum."), condition.keys
        self.grouping, self._facts = grouping, facts
        self._kind: Kind = next(kind for kind in get_args(Kind) if getattr(rule, kind) is not None)
        named = getattr(rule, self._kind)
        self._names = matcher(named)
        self._specific_names = matcher(
            name for name in ([named] if isinstance(named, str) else named) if name != "*"
        )
        self._agents = matcher(rule.agent) if rule.agent and self.what == COUNT else None
        self._covers: Callable[[Measure], bool] = lru_cache(CACHED_NAMES)(self._is_named)

    def reads(self, request: Request) -> tuple[Place, ...]:
        return self.grouping.places(request, self._facts)

    def charges(self, request: Request) -> Iterator[Charge]:
        amount = self._amount(request)
        if (
            amount is None
            and (given := dig(request.arguments, self.keys)) is not MISSING
            and given is not None
        ):
            amount = INFINITE  # it runs with an amount such as "500", so the sum is no longer known
        # A negative amount would buy room under a cap, whether or not the tool accepts it.
        if amount is not None and amount > 0:
            agent = "\n".join(request.actor.authority.callers) if self.what == COUNT else ""
            measure = Measure(
                self.what, agent, request.kind, request.name, request.via or "", request.servers
            )
            for place in self.reads(request):
                yield self.grouping.charge(place, measure, amount, request.at)

    def value(self, request: Request) -> object:
        """This call's amount, and those of the earlier calls that the rule covers."""
        this, places = self._amount(request), self.reads(request)
        if this is None or not places:
            return MISSING
        start = self.grouping.start(request.at)
        return max(self._total(request, totals.state_at(request, place), start, this) for place in places)

    def _total(self, request: Request, state: State, start: float, this: Decimal) -> Decimal:
        """An MCP client and its server may share a store. Both charge for a call, and it counts once."""
        sides: dict[tuple[str, bool | None], Decimal] = {_side(request): this}
        for measure, total in self._select(request, state):
            side = _side(measure)
            sides[side] = add(sides.get(side, ZERO), total.since(start))
        if len(sides) > 1:
            for name, served in list(sides):
                if served and (name, False) in sides:
                    sides[name, False] = max(sides[name, False], sides.pop((name, True)))
        return added(sides.values())

    def explain(self, request: Request, test: Test) -> str | None:
        """For a call that the rule stops, because `test` is met."""
        if (this := self._amount(request)) is None:
            return None
        served = _side(request)[1] or False
        return totals.explain(
            request,
            self._facts,
            self.grouping,
            "Calls" if self.what == COUNT else f"The total of {'.'.join(self.keys)}",
            lambda state: (
                total
                for measure, total in self._select(request, state)
                if _side(measure)[1] in (None, served)
            ),
            lambda earlier: test(add(earlier, this)) is False,
        )

    def _amount(self, request: Request) -> Decimal | None:
        if self.what == COUNT:
            return ONE
        value = number(dig(request.arguments, self.keys))
        return None if value is None else decimal(value)

    def _select(self, request: Request, state: State) -> Iterator[tuple[Measure, Total]]:
        for measure, total in state.totals.get(self.what, {}).items():
            # A saved state of version 1 has a call's name, and not its kind or server.
            same = not measure.servers and request.name in (measure.name, measure.via)
            if (same or self._covers(measure)) and self._is_by_its_agents(measure):
                yield measure, total

    def _is_by_its_agents(self, measure: Measure) -> bool:
        return self._agents is None or any(map(self._agents, measure.agent.split("\n")))

    def _is_named(self, measure: Measure) -> bool:
        if self._kind == "mcp":
            return any(server == SERVER_UNKNOWN or self._names(server) for server in measure.servers)
        by_via = self._kind == "tool" and measure.via and self._specific_names(measure.via)
        return bool(by_via or (measure.kind == self._kind and self._names(measure.name)))


def _side(call: Request | Measure) -> tuple[str, bool | None]:
    """A tool's name on its MCP server, and whether this process is that server. Other calls have neither."""
    return (call.via or call.name, "self" in call.servers) if call.servers else ("", None)
