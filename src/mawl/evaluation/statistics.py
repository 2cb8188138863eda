"""95% intervals for the difference between two sets of runs."""

from __future__ import annotations

from collections.abc import Sequence
from math import fsum, hypot, sqrt
from statistics import NormalDist

Interval = tuple[float, float]

Z = NormalDist().inv_cdf(0.975)
_T_FEW = (12.7062, 4.3027, 3.1824, 2.7764)  # for 1 to 4 degrees of freedom, where the series is poor


def mean(values: Sequence[float]) -> float:
    return fsum(values) / len(values)


def t_quantile(freedom: float) -> float:
    """Student's t at 97.5%, by its Cornish-Fisher series. Under 5 degrees it rounds down, which widens."""
    if freedom < 5:
        return _T_FEW[max(1, int(freedom + 1e-9)) - 1]
    terms = (
        (Z**3 + Z) / 4,
        (5 * Z**5 + 16 * Z**3 + 3 * Z) / 96,
        (3 * Z**7 + 19 * Z**5 + 17 * Z**3 - 15 * Z) / 384,
        (79 * Z**9 + 776 * Z**7 + 1482 * Z**5 - 1920 * Z**3 - 945 * Z) / 92160,
    )
    return Z + sum(term / freedom**power for power, term in enumerate(terms, 1))


def difference_of_means(before: Sequence[float], after: Sequence[float]) -> Interval | None:
    """Welch's interval. A lone run is taken to vary as the other side does; two lone runs have none."""
    n, m = len(before), len(after)
    if not n or not m or n == m == 1:
        return None
    if n == 1 or m == 1:
        many = before if m == 1 else after
        spread, freedom = _variance(many) * (1 / n + 1 / m), len(many) - 1.0
    else:
        a, b = _variance(before) / n, _variance(after) / m
        spread = a + b
        freedom = 1 / ((a / spread) ** 2 / (n - 1) + (b / spread) ** 2 / (m - 1)) if spread else 1.0
    change, margin = mean(after) - mean(before), t_quantile(freedom) * sqrt(spread)
    return change - margin, change + margin


def difference_of_rates(before: Sequence[float], after: Sequence[float]) -> Interval | None:
    """Newcombe's interval, for values that are 0 or 1. It keeps a width when every run agrees."""
    if not before or not after or len(before) == len(after) == 1:
        return None
    p, q = mean(before), mean(after)
    (p_low, p_high), (q_low, q_high) = wilson(p, len(before)), wilson(q, len(after))
    return q - p - hypot(q - q_low, p_high - p), q - p + hypot(q_high - q, p - p_low)


def _variance(values: Sequence[float]) -> float:
    centre = mean(values)
    return fsum((value - centre) ** 2 for value in values) / (len(values) - 1)


def wilson(rate: float, count: int) -> Interval:
    """Wilson's interval for a rate, kept around the rate and within 0 to 1 despite rounding."""
    centre = rate + Z**2 / (2 * count)
    margin = Z * sqrt(rate * (1 - rate) / count + Z**2 / (4 * count**2))
    scale = 1 + Z**2 / count
    return max(0.0, min(rate, (centre - margin) / scale)), min(1.0, max(rate, (centre + margin) / scale))
