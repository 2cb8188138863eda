"""How the terminal, the page and the figures spell a lab's numbers."""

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
    value = share * 100
    plain = round(value) not in (0, 100, -100) or abs(value - round(value)) < 1e-9
    return number(round(value) if plain else round(value, 1) or value, signed=signed) + "%"


def amount(value: float | None, metric: Metric | None, *, signed: bool = False) -> str:
    if value is None:
        return UNMEASURED
    if metric and metric.rate:
        return percent(value, signed=True).removesuffix("%") + " pts" if signed else percent(value)
    return number(value, signed=signed) + (f" {metric.unit}" if metric and metric.unit else "")


def interval(of: Estimate | Difference, metric: Metric) -> str:
    if of.low is None or of.high is None:
        return ""
    signed = isinstance(of, Difference)
    ends = (number(round(end * 100) if metric.rate else end, signed=signed) for end in (of.low, of.high))
    return "[{}, {}]".format(*ends)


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
    return f"{metric.title} ({metric.unit})" if metric.unit else metric.title


def value(given: Value) -> str:
    """One cell of a table."""
    if isinstance(given, bool):
        return "yes" if given else "no"
    return "\N{EN DASH}" if given is None else number(given) if isinstance(given, float) else str(given)


def shown(results: Results, study: Study) -> list[Metric]:
    """Those with something to show. That no run failed is said in fewer words."""
    estimates = [cell.estimates for cell in results.cells if cell.study == study.name]
    measured = [
        m for m in study.metrics if any(m.name in e and e[m.name].mean is not None for e in estimates)
    ]
    return [m for m in measured if m.name != "failed" or any(e["failed"].mean for e in estimates)]
