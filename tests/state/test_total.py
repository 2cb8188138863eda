"""A `Total` against the plain list of amounts that it stands for."""

import random
from decimal import Decimal

import pytest

from mawl.state import Total
from mawl.state.totals import CELLS, EXACT


def amounts_since(charges, start):
    return sum(amount for at, amount in charges if at >= start)


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("windows", [(60.0,), (60.0, 3600.0)])
def test_it_is_never_too_low_and_is_late_by_at_most_a_hundredth_of_the_window(seed, windows):
    chance, total, charges, now = random.Random(seed), Total(), [], 1e9
    gap = chance.choice([0.01, 0.3, 5])
    for step in range(1500):
        now += chance.expovariate(1 / gap)
        charges.append((now, Decimal(chance.randint(1, 9999)) / 100))
        total.add(charges[-1][1], now, windows)
        assert len(total.times) <= EXACT * len(windows)
        for length in windows if step % 25 == 0 else ():
            exact, late = (amounts_since(charges, now - length * k) for k in (1, 1 + 1 / CELLS))
            assert exact <= total.since(now - length) <= (exact if step < EXACT else late)


@pytest.mark.parametrize("seed", range(4))
def test_nothing_is_merged_across_the_start_of_a_calendar_window(seed):
    chance, total, charges, midnight = random.Random(seed), Total(), [], 1e9 + 123
    for at in sorted(chance.uniform(midnight - 500, midnight + 500) for _ in range(1000)):
        charges.append((at, Decimal(chance.randint(1, 99))))
        total.add(charges[-1][1], at, (86400.0,), [midnight if at >= midnight else midnight - 86400])

    assert total.since(midnight) == amounts_since(charges, midnight)


@pytest.mark.parametrize("seed", range(4))
def test_taking_back_never_leaves_less_than_what_stands(seed):
    chance, total, charges, now = random.Random(seed), Total(), [], 1e9
    for _ in range(1000):
        now += chance.expovariate(5)
        charges.append((now, Decimal(chance.randint(1, 99))))
        total.add(charges[-1][1], now, (60.0,))
        if chance.random() < 0.3:
            at, amount = charges.pop(-chance.randint(1, min(len(charges), 400)))
            total.take_back(amount, at, now)
        assert total.since(now - 60) >= amounts_since(charges, now - 60)
