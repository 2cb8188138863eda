"""Finds a service's traces in a time window, on backends that limit results and have no cursor."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

from mawl.traces.backends.backend import Backend, Page
from mawl.traces.span import EPOCH, TraceError, nanoseconds

LARGEST_PAGE = 10_000
HOUR = timedelta(hours=1)

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}
_AMOUNT = re.compile(r"(\d+(?:\.\d+)?) *([smhdw])")


@dataclass(frozen=True)
class Search:
    """The traces in which `service` has a span between two times. A time with no zone is local."""

    service: str
    since: datetime
    until: datetime = field(default_factory=lambda: datetime.now(UTC))
    page_size: int | None = None  # how many to ask for at once

    def __post_init__(self) -> None:
        if not EPOCH <= self.since.astimezone() < self.until.astimezone():
            raise TraceError(f"the window {self.window} is empty, or starts before 1970")
        if self.page_size is not None and not 1 <= self.page_size <= LARGEST_PAGE:
            raise TraceError(f"a page holds from 1 to {LARGEST_PAGE:,} traces")

    @property
    def window(self) -> str:
        return " to ".join(end.astimezone().isoformat(timespec="seconds") for end in (self.since, self.until))

    def pages(self, backend: Backend) -> Iterator[Page]:
        """A full page may hide more, so its window is halved; one too short to halve gets a larger page."""
        tick = backend.tick
        start, end = nanoseconds(self.since) // tick, -(-nanoseconds(self.until) // tick)
        pending = [(start, end, self.page_size or backend.page_size)]
        while pending:
            start, end, limit = pending.pop()
            page = backend.find(self.service, start * tick, end * tick, limit)
            if len(page.starts) < limit:
                yield page
                continue
            if end - start > 1:
                middle = (start + end) // 2
                pending += [(middle, end, limit), (start, middle, limit)]
            elif limit < LARGEST_PAGE:
                pending.append((start, end, min(limit * 4, LARGEST_PAGE)))
            yield Page(page.starts, finished=end - start > 1 or limit < LARGEST_PAGE)


def parse_time(written: str, now: datetime) -> datetime:
    """From how long ago, as in `90m` or `1h30m`, or from ISO 8601."""
    text = written.strip()
    try:
        if text.lower() == "now":
            return now
        if text and not _AMOUNT.sub("", text).strip():
            amounts = (timedelta(**{_UNITS[unit]: float(count)}) for count, unit in _AMOUNT.findall(text))
            return (now - sum(amounts, timedelta())).astimezone()
        return datetime.fromisoformat(text.upper()).astimezone()
    except (ValueError, OverflowError):
        raise TraceError(
            f"{written!r} is not a time: write how long ago, as in 90m, 6h or 2d, or 2026-12-24T09:00Z"
        ) from None
