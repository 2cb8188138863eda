"""The overview's charts. Each figure and each bar links to the runs that it counts."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from datetime import datetime
from typing import NamedTuple

from mawl.evaluation.words import plural
from mawl.report import phrases
from mawl.server.query import Query
from mawl.server.summaries import Period, Summary

NOT_MEASURED = "not measured"

_UNITS = (
    ("day", 86400, "%d %b %Y"),
    ("hour", 3600, "%d %b %H:%M"),
    ("minute", 60, "%d %b %H:%M"),
    ("second", 1, "%d %b %H:%M:%S"),
)


class Figure(NamedTuple):
    title: str
    value: str  # the field of a `Summary` that it shows
    runs: str  # the field that counts its runs
    filters: dict[str, str]  # that find them
    tone: str
    write: Callable[[float], str] = phrases.number


FIGURES = (
    Figure("Runs", "runs", "runs", {}, "accent"),
    Figure("Failed", "failed", "failed", {"status": "failed"}, "poor"),
    Figure("With a denial", "denied", "denied", {"denied": "yes"}, "fair"),
    Figure("With errors", "with_errors", "with_errors", {"severity": "error"}, "poor"),
    Figure("Cost", "cost_usd", "priced", {"priced": "yes"}, "info", phrases.money),
    Figure("Mean score", "mean_score", "scored", {"scored": "yes"}, "good"),
)


class Bar(NamedTuple):
    percent: float  # of the chart's height
    label: str
    link: str | None  # None if it has no runs
    tone: str


class Total(NamedTuple):
    figure: Figure
    text: str
    link: str | None
    note: str
    note_link: str | None


class Chart(NamedTuple):
    total: Total
    top: str  # what the full height stands for
    bars: list[Bar]
    axis: tuple[str, str, str]  # the start, the length of a bar, and the start of the last


def totals(summary: Summary, query: Query | None = None) -> list[Total]:
    """They have links if there is a query to narrow."""
    found = []
    for figure in FIGURES:
        runs, note, others = getattr(summary, figure.runs), "", None
        if figure.runs == "runs":
            note = f"{summary.running:,} running or waiting" if summary.running else ""
        elif figure.runs == figure.value:
            share = 100 * runs / (summary.runs or 1)
            note = "" if not runs else f"{share:.1f}% of runs" if share >= 0.1 else "<0.1% of runs"
        elif 0 < runs < summary.runs:
            note = f"{plural(summary.runs - runs, 'run')} {NOT_MEASURED}"
            others = query.link("/runs", **dict.fromkeys(figure.filters, "no")) if query else None
        link = _link(figure, summary, query) if query else None
        found.append(Total(figure, _written(figure, summary), link, note, others))
    return found


def draw(query: Query, summary: Summary, periods: Sequence[Period], seconds: int) -> list[Chart]:
    if not periods:
        return []
    unit, size, form = next(unit for unit in _UNITS if seconds >= unit[1])
    times = [datetime.fromisoformat(period.since).strftime(form).lstrip("0") for period in periods]
    axis = times[0], f"{plural(seconds // size, unit)} a bar", times[-1] if times[1:] else ""
    spans = [{"since": period.since, "until": period.until} for period in periods]
    for end, name in (0, "since"), (-1, "until"):  # a time span may begin or end within a period
        if name in query.values:
            del spans[end][name]
    charts = []
    for total in totals(summary, query):
        figure = total.figure
        values = [getattr(period.summary, figure.value) for period in periods]
        is_score = figure.value == "mean_score"
        top = 100 if is_score else _round_up(max(value or 0 for value in values))
        bars = [
            Bar(
                round(100 * (value or 0) / top, 1),
                f"{time} UTC: {_written(figure, period.summary)}",
                _link(figure, period.summary, query, **span),
                phrases.band(value) if is_score else "",
            )
            for period, value, time, span in zip(periods, values, times, spans, strict=True)
        ]
        charts.append(Chart(total, figure.write(top) if any(values) else "", bars, axis))
    return charts


def _link(figure: Figure, summary: Summary, query: Query, **span: str) -> str | None:
    """None if the figure has no runs. One that has all of them adds no filter."""
    if not (runs := getattr(summary, figure.runs)):
        return None
    return query.link("/runs", **span, **(figure.filters if runs < summary.runs else {}))


def _written(figure: Figure, summary: Summary) -> str:
    value = getattr(summary, figure.value)
    return NOT_MEASURED if value is None else figure.write(value)


def _round_up(value: float) -> float:
    """To one significant digit."""
    if not value:
        return 1
    step = 10.0 ** math.floor(math.log10(value))
    return math.ceil(value / step) * step
