"""The state of one run, conversation or tool. None of it belongs to one policy, so a reload keeps it all.

Times are seconds since the epoch, so that they mean the same in every process.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from decimal import Context, Decimal
from typing import Literal

ItemKind = Literal["public", "workflow", "task", "protected", "secret"]
MOST_ITEMS = 1024
_COUNTS = ("tool_calls", "model_calls", "tokens", "cost_usd")
add = Context(prec=100, traps=[]).add  # the app's own decimal context may round


@dataclass(slots=True)
class Spending:
    """What one agent, and everything below it, has used."""

    tool_calls: int = 0
    model_calls: int = 0
    tokens: int = 0
    cost_usd: float = 0.0
    tokens_unknown: bool = False
    cost_unknown: bool = False
    past_seconds: float = 0.0
    running: int = 0
    running_since: float = 0.0

    def seconds(self, now: float) -> float:
        return self.past_seconds + (max(now - self.running_since, 0.0) if self.running else 0.0)

    def of(self, budget: str, now: float) -> float:
        return self.seconds(now) if budget == "seconds" else getattr(self, budget, 0)


_NOTHING = Spending()


@dataclass(frozen=True, slots=True)
class Item:
    """A value that the app has named and classed, or a tool's protected result."""

    name: str
    value: object
    kind: ItemKind
    owner: str  # an agent's name
    task_id: str | None
    marks: tuple[bytes, ...]  # how it reads inside an encoded input


@dataclass(slots=True)
class State:
    spending: dict[str, Spending] = field(default_factory=dict)  # by agent
    succeeded: set[str] = field(default_factory=set)  # tools, for `after`
    sums: dict[tuple[str, ...], Decimal] = field(default_factory=dict)  # by tool, then argument path
    tainted: bool = False
    injected: bool = False
    items: tuple[Item, ...] = ()  # newest last
    breaker: tuple[int, float] = (0, 0.0)  # under a tool's key: its failures in a row, and when last

    def spent(self, agent: str) -> Spending:
        """For reading. To charge an agent, use `account`."""
        return self.spending.get(agent, _NOTHING)

    def account(self, agent: str) -> Spending:
        return self.spending.get(agent) or self.spending.setdefault(agent, Spending())

    def taint(self, injected: bool) -> None:
        self.tainted = True
        self.injected |= injected

    def add_items(self, items: Iterable[Item]) -> None:
        self.items = (*self.items, *items)[-MOST_ITEMS:]

    def beyond(self, earlier: State) -> State:
        """The totals that have been added since `earlier`, apart from time."""
        more = State(succeeded=self.succeeded - earlier.succeeded)
        for path, total in self.sums.items():
            if total > (known := earlier.sums.get(path, Decimal(0))):
                more.sums[path] = add(total, known.copy_negate())
        for agent, spent in self.spending.items():
            was = earlier.spent(agent)
            for name in _COUNTS:
                if (extra := getattr(spent, name) - getattr(was, name)) > 0:
                    setattr(more.account(agent), name, extra)
            for name in "tokens_unknown", "cost_unknown":
                if getattr(spent, name) > getattr(was, name):
                    setattr(more.account(agent), name, True)
        return more

    def add_totals(self, other: State, now: float) -> None:
        """Add all that another state has counted. That one is not used again."""
        self.tainted |= other.tainted
        self.injected |= other.injected
        self.succeeded |= other.succeeded
        for path, total in other.sums.items():
            self.sums[path] = add(total, self.sums.get(path, 0))
        for agent, theirs in other.spending.items():
            ours = self.account(agent)
            ours.past_seconds, ours.running_since = ours.seconds(now) + theirs.seconds(now), now
            for name in (*_COUNTS, "running"):
                setattr(ours, name, getattr(ours, name) + getattr(theirs, name))
            ours.tokens_unknown |= theirs.tokens_unknown
            ours.cost_unknown |= theirs.cost_unknown
