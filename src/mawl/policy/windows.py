"""The stretch of time that a total covers: `within` or `resets`."""

from __future__ import annotations

import re
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from typing import Literal
from zoneinfo import ZoneInfo

Period = Literal["daily", "weekly", "monthly"]
DAY = 86400.0
_UNITS = {"s": 1.0, "m": 60.0, "h": 3600.0, "d": DAY}
_LONGEST = 3660 * DAY
_MOST_DAYS: dict[Period, int] = {"daily": 1, "weekly": 7, "monthly": 31}


@dataclass(frozen=True, slots=True)
class Sliding:
    seconds: float

    def start(self, now: float) -> float:
        return now - self.seconds

    def releases(self, charged_at: float) -> float:
        """When an amount stops counting."""
        return charged_at + self.seconds


@dataclass(frozen=True, slots=True)
class Calendar:
    """A day, a week from Monday, or a month."""

    period: Period
    zone: tzinfo

    @property
    def seconds(self) -> float:
        """The longest that one can be, with a change of the clocks in it."""
        return _MOST_DAYS[self.period] * DAY + 7200

    def start(self, now: float) -> float:
        return self._midnight(self._first_day(datetime.fromtimestamp(now, self.zone).date()))

    def releases(self, charged_at: float) -> float:
        first = self._first_day(datetime.fromtimestamp(charged_at, self.zone).date())
        return self._midnight(self._first_day(first + timedelta(_MOST_DAYS[self.period])))

    def _first_day(self, day: date) -> date:
        return day - timedelta({"daily": 0, "weekly": day.weekday(), "monthly": day.day - 1}[self.period])

    def _midnight(self, day: date) -> float:
        return datetime.combine(day, time(), self.zone).timestamp()


Window = Sliding | Calendar


def window(within: str | None, resets: Period | None, timezone: str) -> Window | None:
    if within:
        return Sliding(seconds(within))
    return Calendar(resets, zone(timezone)) if resets else None


def seconds(duration: object) -> float:
    """Raises ValueError for anything but a length of time such as `10m`."""
    # A capital M may mean months.
    written = re.fullmatch(r"([0-9]+(?:\.[0-9]+)?) ?([smhdSHD])", str(duration))
    if not written:
        raise ValueError(
            f"write a number and one of s, m, h or d, such as 30s, 10m, 24h or 7d, not {duration}"
        )
    if not 0 < (length := float(written[1]) * _UNITS[written[2].lower()]) <= _LONGEST:
        raise ValueError("a window is longer than nothing, and at most 3660d; for all time, leave it out")
    return length


def zone(name: str) -> tzinfo:
    """UTC needs no time zone database, which some systems lack."""
    return UTC if name == "UTC" else ZoneInfo(name)
