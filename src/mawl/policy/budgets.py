"""An agent's budget: what it refuses, and what it is charged."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from decimal import Decimal

from mawl.context.charges import Charge, Place
from mawl.context.runs import CALLER
from mawl.decisions import Check
from mawl.policy import totals
from mawl.policy.guards import Breach
from mawl.policy.request import Kind, Request
from mawl.policy.subjects import Facts, Grouping
from mawl.state import Measure
from mawl.state.totals import add, decimal

_CHECKS = {
    "tool_calls": Check.TOOL_CALLS,
    "model_calls": Check.MODEL_CALLS,
    "tokens": Check.TOKENS,
    "cost_usd": Check.COST,
    "seconds": Check.SECONDS,
}
_COUNTED_FOR = {"tool_calls": "tool", "model_calls": "model"}  # the other keys stop calls of every kind
_UNKNOWN = {"tokens": "reported no token usage", "cost_usd": "has no known usage or price"}


class Budget:
    def __init__(self, owner: str, limits: Mapping[str, float], grouping: Grouping, facts: Facts) -> None:
        self.owner, self.grouping, self._facts = owner, grouping, facts
        self.limits = {key: decimal(limits[key]) for key in _CHECKS if key in limits}

    def concerns(self, kind: Kind) -> bool:
        return any(_COUNTED_FOR.get(key, kind) == kind for key in self.limits)

    def places(self, request: Request) -> tuple[Place, ...]:
        return (None,) if self.owner == CALLER else self.grouping.places(request, self._facts)

    def reads(self, request: Request) -> tuple[Place, ...]:
        """A delegate's span says what is left of each budget."""
        return self.places(request) if request.kind == "delegate" or self.concerns(request.kind) else ()

    def charges(self, request: Request) -> Iterator[Charge]:
        return self.charges_for(request, request.spends or {}, request.at)

    def charges_for(self, request: Request, amounts: Mapping[str, Decimal], at: float) -> Iterator[Charge]:
        """A store is charged only for what is limited, so that other calls do not need it."""
        for place in self.places(request) if amounts else ():
            for key, amount in amounts.items():
                if amount and (place is None or key in self.limits):
                    yield self.grouping.charge(place, Measure(key, self.owner), amount, at)

    def spent(self, request: Request, places: tuple[Place, ...], key: str) -> Decimal:
        spent = totals.total_of(request, places, Measure(key, self.owner), self.grouping.start(request.at))
        clock = request.actor.run.state.clocks.get(self.owner) if key == "seconds" else None
        return add(spent, decimal(clock.seconds(request.at))) if clock else spent

    def breach(self, request: Request) -> Breach | None:
        """Whether it leaves no room for one more call of this kind."""
        places = self.places(request)
        for key, limit in self.limits.items():
            if _COUNTED_FOR.get(key, request.kind) != request.kind:
                continue
            if not places:
                missing = self.grouping.missing(request, self._facts)
                return Breach(
                    _CHECKS[key], self._cannot(key, f"it is for each {missing}, and this call has none")
                )
            # Refused now, since once it had run, the unknown cost would hold up every other run too.
            if (
                self.grouping.per
                and key == "cost_usd"
                and (request.spends or {}).get(key, limit).is_infinite()
            ):
                return Breach(
                    Check.COST, self._cannot(key, f"{request.name} has no known price. Add it to `prices`")
                )
            spent = self.spent(request, places, key)
            if not self._has_room(key, request.kind, spent):
                unknown = self._cannot(key, f"an earlier model call {_UNKNOWN.get(key)}")
                reason = unknown if spent.is_infinite() else self._used_up(key)
                return Breach(_CHECKS[key], reason, self._explain(request, key))
        return None

    def _has_room(self, key: str, kind: Kind, spent: Decimal) -> bool:
        uses_it = key in _COUNTED_FOR or (kind == "model" and key != "seconds")
        return spent < self.limits[key] if uses_it else spent <= self.limits[key]

    def _cannot(self, key: str, why: str) -> str:
        return f"{self.owner}'s {key} budget cannot be kept: {why}."

    def _used_up(self, key: str) -> str:
        limit = f"{float(self.limits[key]):g}"
        if key in _COUNTED_FOR:
            return f"{self.owner}'s budget of {limit} {_COUNTED_FOR[key]} calls is used up."
        if key == "seconds":
            return f"{self.owner}'s {limit} seconds are used up."
        return f"{self.owner}'s {key} budget of {limit} is used up."

    def _explain(self, request: Request, key: str) -> str | None:
        if not self.grouping.per:
            return None
        return totals.explain(
            request,
            self._facts,
            self.grouping,
            "Spent",
            lambda state: filter(None, [state.find(Measure(key, self.owner))]),
            lambda spent: self._has_room(key, request.kind, spent),
        )
