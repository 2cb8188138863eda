"""Estimates and paired comparisons, with 95% intervals.

The item is the unit. Its repetitions are averaged first, since they are not independent cases.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from math import gcd, sqrt

import numpy as np
from scipy import special

from mawl.evaluation.statistics import Z, mean, wilson
from mawl.lab.results import Difference, Estimate

MIN_ITEMS = 5  # with fewer, there is no interval and no p-value

Readings = Mapping[str, Sequence[float]]  # by item, a value for each repetition that was measured

_STEPS = 120  # a rate's differences are counted in these parts of 1, which is exact up to 6 repetitions


def estimate(readings: Readings, *, rate: bool) -> Estimate:
    """A rate's interval is as if each item gave 0 or 1, which varies most, so it errs on the wide side."""
    means = list(_item_means(readings).values())
    if not means:
        return Estimate(None)
    low, high = (
        (None, None)
        if len(means) < MIN_ITEMS
        else wilson(mean(means), len(means))
        if rate
        else _student(means)
    )
    return Estimate(mean(means), low, high, len(means), sum(map(len, readings.values())))


def difference(baseline: Readings, scenario: Readings, *, rate: bool) -> Difference:
    before, after = _item_means(baseline), _item_means(scenario)
    paired = [item for item in before if item in after]
    if not paired:
        return Difference(None)
    # Rounding errors are no differences: a test would find a consistent one highly significant.
    noise = 1e-12 * max(abs(side[item]) for item in paired for side in (before, after))
    changes = [change if abs(change := after[item] - before[item]) > noise else 0.0 for item in paired]
    average, base = mean(changes), mean([before[item] for item in paired])
    relative = average / abs(base) if base else None
    if len(paired) < MIN_ITEMS:
        return Difference(average, items=len(paired), relative=relative)
    if rate:
        return Difference(average, *_bonett_price(changes), len(paired), relative, _sign_flip(changes))
    if max(changes) - min(changes) <= noise:  # with no spread, t would claim certainty from any five items
        return Difference(
            average, None, None, len(paired), relative, 2.0 ** (1 - len(paired)) if average else 1.0
        )
    p = 2 * float(special.stdtr(len(changes) - 1, -abs(average) / _standard_error(changes)))
    return Difference(average, *_student(changes), len(paired), relative, p)


def holm(p_values: Sequence[float]) -> list[float]:
    """Each p-value, raised so that the chance of any false finding among them stays under its level."""
    adjusted, highest = [0.0] * len(p_values), 0.0
    for rank, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        adjusted[index] = highest = min(1.0, max(highest, (len(p_values) - rank) * p_values[index]))
    return adjusted


def _item_means(readings: Readings) -> dict[str, float]:
    return {item: mean(values) for item, values in readings.items() if values}


def _standard_error(values: Sequence[float]) -> float:
    return float(np.std(values, ddof=1)) / sqrt(len(values))


def _student(values: Sequence[float]) -> tuple[float | None, float | None]:
    """Values that are all the same say nothing of how far others might stray."""
    if max(values) - min(values) <= 1e-12 * max(map(abs, values)):
        return None, None
    margin = float(special.stdtrit(len(values) - 1, 0.975)) * _standard_error(values)
    return mean(values) - margin, mean(values) + margin


def _bonett_price(changes: Sequence[float]) -> tuple[float, float]:
    """A normal interval, with one item added that got worse and one better, so that it has a width."""
    padded = [*changes, -1.0, 1.0]
    margin = Z * float(np.std(padded)) / sqrt(len(padded))
    return max(-1.0, mean(padded) - margin), min(1.0, mean(padded) + margin)


def _sign_flip(changes: Sequence[float]) -> float:
    """The exact chance of a total this far from 0 if a coin chose each sign: McNemar's test, widened."""
    steps = [step for change in changes if (step := round(change * _STEPS))]
    unit = gcd(*steps) or 1
    sizes = [abs(step) // unit for step in steps]
    chances = np.zeros(sum(sizes) + 1)  # of each total of those that come out positive
    chances[0] = 1
    for size in sizes:
        chances[size:] += chances[:-size].copy()
        chances /= 2
    gained = sum(step // unit for step in steps if step > 0)
    return min(1.0, 2 * float(chances[: min(gained, sum(sizes) - gained) + 1].sum()))
