"""Formats a lab's numbers for the terminal, the page and the charts."""

from __future__ import annotations

import math

from mawl.lab.results import Difference, Estimate, Metric, Results, Study, Value

UNMEASURED = "not measured"
MINUS = "\N{MINUS SIGN}"


def number(value: float, *, signed: bool = False) -> str:
    """Three significant digits, or all of the whole part."""
    size = abs(value)
    if size and not 1e-6 <= size < 1e12:
        text = f"{size:.3g}"
    else:
        places = max(0, 2 - math.floor(math.log10(size))) if size else 0
        text = f"{size:,.{places}f}"
        text = text.rstrip("0").rstrip(".") if places else text
    return (MINUS if value < 0 else "+" if signed and value else "") + text


def percent(share: float, *, signed: bool = False) -> str:
    """Only all is 100%, and only none is 0%."""
    value = round(share * 100, 9)
    places = next(n for n in range(10) if round(value, n) == value or abs(round(value, n)) not in (0, 100))
    return f"{value:{'+' if signed and value else ''},.{places}f}%".replace("-", MINUS) if value else "0%"


def amount(value: float | None, metric: Metric, *, signed: bool = False) -> str:
    if value is None:
        return UNMEASURED
    if metric.rate and not signed:
        return percent(value)
    return f"{digits(value, metric, signed=signed)} {'pts' if metric.rate else unit(metric)}".strip()


def digits(value: float, metric: Metric, *, signed: bool = False) -> str:
    """In the metric's `unit`, and to the same place for all its values, so that a column lines up."""
    scale = scale_of(metric)
    largest = 100 if metric.rate else metric.largest * scale
    if not 1e-6 <= largest < 1e12:
        return number(value * scale, signed=signed)
    places = max(0, 2 - math.floor(math.log10(largest)))
    rounded = round(value * scale, places)
    if not rounded:  # too small for the column, but only 0 is 0
        return number(float(f"{value * scale:.1g}"), signed=signed)
    return f"{rounded:{'+' if signed else ''},.{places}f}".replace("-", MINUS)


def scale_of(metric: Metric) -> int:
    return 100 if metric.rate else 1000 if metric.unit == "s" and metric.largest < 1 else 1


def unit(metric: Metric) -> str:
    return "ms" if scale_of(metric) == 1000 else metric.unit or ""


def interval(of: Estimate | Difference, metric: Metric) -> str:
    if of.low is None or of.high is None:
        return ""
    low, high = (digits(end, metric, signed=isinstance(of, Difference)) for end in (of.low, of.high))
    return f"[{low}, {high}]"


def p_value(p: float | None) -> str:
    if p is None:
        return "too few items"
    return "p < 0.001" if p < 0.001 else f"p = {p:.3f}" if p < 0.1 else f"p = {p:.2f}"


def verdict(difference: Difference, metric: Metric) -> str:
    """Empty unless the difference stands after the correction."""
    if not difference.significant or not difference.mean:
        return ""
    direction = "higher" if difference.mean > 0 else "lower"
    return direction if metric.better is None else "better" if direction == metric.better else "worse"


def axis(metric: Metric) -> str:
    return f"{metric.title} ({unit(metric)})" if metric.unit else metric.title


def value(given: Value) -> str:
    """One cell of a table."""
    if isinstance(given, bool):
        return "yes" if given else "no"
    return "\N{EN DASH}" if given is None else number(given) if isinstance(given, float) else str(given)


def reading(given: float | None, metric: Metric) -> str:
    """One run's value of a metric."""
    if given is None or metric.rate:
        return value(None if given is None else given == 1)
    return f"{given:,.0f}" if given % 1 == 0 and not metric.unit else amount(given, metric)


def shown(results: Results, study: Study) -> list[Metric]:
    """The metrics that have something to show. `failed` is left out if no run failed."""
    estimates = [cell.estimates for cell in results.cells if cell.study == study.name]
    measured = [
        m for m in study.metrics if any(m.name in e and e[m.name].mean is not None for e in estimates)
    ]
    return [m for m in measured if m.name != "failed" or any(e["failed"].mean for e in estimates)]
