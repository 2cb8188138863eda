"""Finds a service's traces in a time window, on backends that limit results and have no cursor."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

from mawl.traces.backends.backend import Backend, Page, WindowTooLong
from mawl.traces.span import EPOCH, TraceError, nanoseconds

LARGEST_PAGE = 10_000
HOUR = timedelta(hours=1)


@dataclass(frozen=True)
class Search:
    """The traces in which `service` has a span between two times. A time with no zone is local."""

    service: str
    since: datetime
    until: datetime = field(default_factory=lambda: datetime.now(UTC))
    page_size: int | None = None  # how many to ask for at once
    conversation: str | None = None  # narrows it to the traces of this one, if the backend can

    def __post_init__(self) -> None:
        if not EPOCH <= self.since.astimezone() < self.until.astimezone():
            raise TraceError(f"the window {self.window} is empty, or starts before 1970")
        if self.page_size is not None and not 1 <= self.page_size <= LARGEST_PAGE:
            raise TraceError(f"a page holds from 1 to {LARGEST_PAGE:,} traces")

    @property
    def window(self) -> str:
        return " to ".join(end.astimezone().isoformat(timespec="seconds") for end in (self.since, self.until))

    def pages(self, backend: Backend) -> Iterator[Page]:
        """Neither backend has a cursor, so a page that may hide more is asked for again.

        With a full page of traces, its window is halved. With fewer, or a window too short to halve, it gets
        a higher limit.
        """
        tick, size = backend.tick, self.page_size or backend.page_size
        pending = [(nanoseconds(self.since) // tick, -(-nanoseconds(self.until) // tick), size)]
        while pending:
            start, end, limit = pending.pop()
            middle = (start + end) // 2
            halves = [(middle, end, size), (start, middle, size)] if end - start > 1 else []
            try:
                page = backend.find(self.service, start * tick, end * tick, limit, self.conversation)
            except WindowTooLong:
                if not halves:
                    raise
                pending += halves
                continue
            if len(page.starts) < limit and page.limit_needed <= limit:
                yield page
                continue
            if halves and (len(page.starts) >= size or limit >= LARGEST_PAGE):
                pending += halves
            elif limit < LARGEST_PAGE:
                pending.append((start, end, min(max(limit * 4, page.limit_needed), LARGEST_PAGE)))
            yield page._replace(finished=bool(halves) or limit < LARGEST_PAGE)
