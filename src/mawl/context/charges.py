"""An amount that is added to one total, and the places where totals are kept."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from decimal import Decimal
from math import inf
from typing import NamedTuple

from mawl.state import Measure, State, Subject, Total, Transaction
from mawl.state.totals import FOREVER, OPENED, USED

Place = Subject | None  # None is the run's own state, in memory

# Kinds of subject, besides those that a policy's `per` names by their paths.
CONVERSATION = "conversation"
RUN = "run"  # a turn of a framework's conversation, which may be paused and resumed
SHARED_RUN = "run with child processes"
GATE = "after"
DAY = 86400.0
RENEWAL = 3600.0  # a conversation that is only read is given a new lifetime this often
LIFETIMES = {CONVERSATION: 90 * DAY + RENEWAL, RUN: 90 * DAY, GATE: 90 * DAY, SHARED_RUN: 7 * DAY}


class Charge(NamedTuple):
    place: Place
    measure: Measure
    amount: Decimal
    at: float
    windows: tuple[float, ...] = FOREVER
    starts: tuple[float, ...] = ()  # of the calendar windows among those

    @property
    def lifetime(self) -> float:
        """How long its record must be kept."""
        assert self.place
        longest = self.windows[-1]
        if (usual := LIFETIMES.get(self.place.per)) is None or (self.place.per == GATE and longest < inf):
            return longest
        return max(usual, *(length if length < inf else 0 for length in self.windows))

    def add_to(self, state: State) -> None:
        state.total(self.measure).add(self.amount, self.at, self.windows, self.starts)

    def take_from(self, state: State, now: float) -> None:
        if total := state.find(self.measure):
            total.take_back(self.amount, self.at, now)


def locate(place: Place, measure: Measure) -> tuple[Place, Measure]:
    """In a store, each bound `after` gate has a record of its own, whose key hides its arguments."""
    if place and measure.what in (OPENED, USED):
        return place.part(GATE, measure.name), Measure(measure.what)
    return place, measure


def merged(charges: Iterable[Charge]) -> list[Charge]:
    """A total is charged once for a call, however many rules read it."""
    found: dict[tuple[Place, Measure], Charge] = {}
    for charge in charges:
        known = found.setdefault(charge[:2], charge)
        if known is not charge:
            windows = tuple(sorted({*known.windows, *charge.windows}))
            found[charge[:2]] = known._replace(windows=windows, starts=known.starts + charge.starts)
    return list(found.values())


def as_charges(totals: Iterable[tuple[Measure, Total]], place: Place) -> Iterator[Charge]:
    """What would add these totals to those of another place."""
    for measure, total in totals:
        for at, amount in total.entries():
            yield Charge(*locate(place, measure), amount, at, total.windows)


def in_memory(state: State, added: Iterable[Charge], taken: Iterable[Charge], now: float) -> None:
    for charge in taken:
        if charge.place is None:
            charge.take_from(state, now)
    for charge in added:
        if charge.place is None:
            charge.add_to(state)


def in_store(added: Iterable[Charge], taken: Iterable[Charge]) -> Callable[[Transaction], None]:
    def change(transaction: Transaction) -> None:
        for charge in taken:
            if charge.place:
                charge.take_from(transaction.edit(charge.place, 0), transaction.now)
        for charge in added:
            if charge.place:
                charge.add_to(transaction.edit(charge.place, charge.lifetime))

    return change
