"""A running total that can say how much of it came after a given time, in a bounded size."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from decimal import Context, Decimal
from functools import reduce
from math import inf
from typing import NamedTuple

import msgspec

EXACT = 128  # amounts in one window, each with its own time
CELLS = (
    100  # past that, those within a hundredth of the window are merged, and count until the last one would
)
FOREVER = (inf,)
ZERO, ONE, INFINITE = Decimal(0), Decimal(1), Decimal("Infinity")
_EXACTLY = Context(prec=100, traps=[])  # the app's own decimal context may round
add, subtract = _EXACTLY.add, _EXACTLY.subtract

# Measures that are not an argument's path or a budget's key.
COUNT = "count"
SUCCEEDED = "succeeded"  # a tool's successful calls, for `after`
OPENED, USED = "opened", "used"  # of an `after` gate that is bound to arguments or a result


class Measure(NamedTuple):
    """What a total adds up. No part of it comes from a rule, so editing a rule forgets nothing."""

    what: str
    agent: str = ""  # a budget's owner, or the caller of what is counted
    kind: str = ""
    name: str = ""
    via: str = ""  # the tool that asked for a delegation, or a tool's name on its server
    servers: tuple[str, ...] = ()


class Total(msgspec.Struct, array_like=True, gc=False):
    times: list[float] = []  # seconds since the epoch, in order
    amounts: list[Decimal] = []
    windows: tuple[float, ...] = ()  # each length that any process has asked for, shortest first

    def since(self, start: float = -inf) -> Decimal:
        return added(self.amounts[bisect_left(self.times, start) :])

    def entries(self, start: float = -inf) -> list[tuple[float, Decimal]]:
        first = bisect_left(self.times, start)
        return list(zip(self.times[first:], self.amounts[first:], strict=True))

    def add(
        self, amount: Decimal, at: float, windows: tuple[float, ...] = FOREVER, starts: Sequence[float] = ()
    ) -> None:
        """`starts` are those of calendar windows, across which nothing is merged."""
        if windows != self.windows:
            self.windows = tuple(sorted({*self.windows, *windows}))
        times, amounts = self.times, self.amounts
        if times and self.windows == FOREVER:
            times[-1], amounts[-1] = max(times[-1], at), add(amounts[-1], amount)
            return
        expired = bisect_left(times, at - self.windows[-1])
        del times[:expired], amounts[:expired]
        place = bisect_right(times, at)  # another machine's clock may be ahead
        times.insert(place, at)
        amounts.insert(place, amount)
        if len(times) > EXACT * len(self.windows):
            self._merge(at, sorted(starts))

    def take_back(self, amount: Decimal, at: float, now: float) -> None:
        """Undo an `add`. An infinite amount stays, since nothing tells it from another."""
        index = bisect_left(self.times, at)
        if index < len(self.times) and amount.is_finite() and at >= now - self.windows[-1]:
            self.amounts[index] = subtract(self.amounts[index], amount)
            if self.amounts[index] <= 0:
                del self.times[index], self.amounts[index]

    def _merge(self, now: float, starts: list[float]) -> None:
        cells: dict[tuple[float, float, int], tuple[float, Decimal]] = {}
        for at, amount in self.entries():
            length = self.windows[min(bisect_left(self.windows, now - at), len(self.windows) - 1)]
            cell = length, at // (length / CELLS), bisect_right(starts, at)
            cells[cell] = at, add(cells[cell][1], amount) if cell in cells else amount
        self.times, self.amounts = [at for at, _ in cells.values()], [amount for _, amount in cells.values()]


def added(amounts: Iterable[Decimal]) -> Decimal:
    return reduce(add, amounts, ZERO)


def decimal(number: float | Decimal) -> Decimal:
    """A float as it is written, so that sums of money come out as people would add them."""
    return Decimal(repr(number) if isinstance(number, float) else number)
