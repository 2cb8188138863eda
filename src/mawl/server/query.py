"""The filters in a page's address: those of `mawl runs`, and those that only scored runs can have."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, get_args
from urllib.parse import quote_plus

from mawl.evaluation.results import SEVERITIES
from mawl.server.bitmaps import Selection
from mawl.server.catalog import Stored
from mawl.server.rows import COST, DENIALS, SCORE, SECONDS, UNITS, State, term
from mawl.traces.filters import RunFilter
from mawl.traces.span import TraceError, nanoseconds
from mawl.traces.times import parse_time

_SWITCHES = {"denied": DENIALS, "scored": SCORE, "priced": COST}
RANKINGS = {"lowest": (SCORE, False), "costliest": (COST, True), "slowest": (SECONDS, True)}
CHOICES = {
    "status": get_args(State),
    "severity": SEVERITIES,
    **dict.fromkeys(_SWITCHES, ("yes", "no")),
    "order": ("newest", "oldest", *RANKINGS),
}
_YES_OR_NO = dict.fromkeys(("yes", "true", "on", "1"), "yes") | dict.fromkeys(
    ("no", "false", "off", "0"), "no"
)
_NAMES = ("user", "tenant", "conversation", "agent", "tool")  # that `RunFilter` matches
_TERMS = ("service", "status", "severity", "rule", "problem")  # each is the start of a term


def _time(text: str) -> int:
    with suppress(ValueError):
        if (moment := datetime.fromisoformat(text.upper())).tzinfo is None:
            return nanoseconds(moment.replace(tzinfo=UTC))  # as the pages show times
    return nanoseconds(parse_time(text.lower(), datetime.now(UTC)))


def _number(kind: Callable[[str], float], least: int, most: int) -> Callable[[str], float]:
    def parse(text: str) -> float:
        if not least <= (number := kind(text)) <= most:
            raise ValueError(text)
        return number

    return parse


def _choice(options: tuple[str, ...]) -> tuple[Callable[[str], str], str]:
    return lambda text: options[options.index(text.lower())], f"Choose one of {', '.join(options)}."


_A_TIME = _time, "Write how long ago, as in 90m, 6h or 2d, or a time, as in 2026-12-24 09:00."
# How each field is read, and what to say if it cannot be.
_FIELDS: dict[str, tuple[Callable[[str], Any], str]] = {
    **dict.fromkeys(("q", "service", *_NAMES, "rule", "problem"), (str, "")),
    **{name: _choice(options) for name, options in CHOICES.items()},
    **dict.fromkeys(_SWITCHES, (lambda text: _YES_OR_NO[text.lower()], "Choose yes or no.")),
    "since": _A_TIME,
    "until": _A_TIME,
    "under": (_number(float, 0, 101), "Write a score from 0 to 100."),
    "page": (_number(int, 1, 10**9), "Write a whole number from 1."),
}


class Query:
    """A field with a mistake in it is left out, so that the rest of the page can be shown."""

    def __init__(self, params: Mapping[str, str]) -> None:
        self.typed = {name: text.strip() for name, text in params.items() if text.strip() and name != "token"}
        self.values: dict[str, Any] = {}
        self.mistakes: dict[str, str] = {}
        for name, text in self.typed.items():
            if name not in _FIELDS:
                self.mistakes[name] = f"There is no such filter. The filters are {', '.join(_FIELDS)}."
                continue
            parse, advice = _FIELDS[name]
            try:
                self.values[name] = parse(text)
            except (ValueError, KeyError, TraceError):
                self.mistakes[name] = advice
        if self.values.get("since", -math.inf) > self.values.get("until", math.inf):
            del self.values["until"]
            self.mistakes["until"] = "Write a time that is after the start."
        self._kept = {name: _field(name, self.typed[name]) for name in self.values if name != "page"}
        self.order: str = self.values.get("order", "newest")
        self.page: int = self.values.get("page", 1)

    @property
    def is_filtered(self) -> bool:
        return bool(self.values.keys() - {"order", "page"})

    def link(self, path: str, **changes: object) -> str:
        """With these filters, on the first page. A change to `None` removes one."""
        fields = self._kept | {name: _field(name, value) for name, value in changes.items()}
        query = "&".join(filter(None, fields.values()))
        return f"{path}?{query}" if query else path

    def select(self, stored: Stored) -> Selection:
        values, runs = self.values, stored.runs
        if "since" in values or "until" in values:
            # No finer time can be written, so `until` has the whole of its microsecond.
            runs = runs.between(values.get("since", 0), values.get("until", 2**63) + 999)
        named = RunFilter(**{name: values[name] for name in _NAMES if name in values})
        for facet in *named.facets, *((name, values[name]) for name in _TERMS if name in values):
            runs = runs.within(stored.having(term(*facet)))
        for name in _SWITCHES.keys() & values.keys():
            runs = runs.having(_SWITCHES[name]) if values[name] == "yes" else runs.lacking(_SWITCHES[name])
        if "q" in values:
            runs = runs.within(stored.containing(values["q"]))
        if "under" in values:
            runs = runs.under(SCORE, math.ceil(round(values["under"] * UNITS[SCORE], 6)))
        return runs

    def ordered(self, runs: Selection, count: int) -> list[int]:
        """The numbers of the runs on this page, if each has `count`."""
        skip = (self.page - 1) * count
        if self.order in RANKINGS:
            measure, highest = RANKINGS[self.order]
            return runs.ranked(measure, skip, count, highest=highest)
        return runs.oldest(skip, count) if self.order == "oldest" else runs.newest(skip, count)


def _field(name: str, value: object) -> str:
    return "" if value is None else f"{name}={quote_plus(str(value), safe=':/')}"
