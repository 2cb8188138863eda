"""A backend's traces as runs."""

from __future__ import annotations

import re
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from datetime import UTC, datetime

from mawl.traces.backends.backend import Backend, PartialTrace, Refusal
from mawl.traces.backends.search import Search
from mawl.traces.reader import Reader, Spill
from mawl.traces.source import Problem
from mawl.traces.span import TRACE_DIGITS, Span, TraceError, hex_id

LONGEST_WAIT = 60  # seconds, for a backend to make new spans searchable

_ID = re.compile(r"(0x)?[0-9a-f]{1,32}", re.IGNORECASE)
_CONCURRENT_FETCHES = 4
_ABOUT_ONE_TRACE = 413, 422, 500, 504  # such as that it is too large to return


class BackendReader(Reader):
    """The runs with these trace ids, or those that a search finds, oldest first.

    A trace that is missing or partial is never scored. Asked for by its id, it raises `TraceError`; found by
    a search, it is listed in `problems`. `progress` is told in words how far the work is.
    """

    def __init__(
        self,
        backend: Backend,
        wanted: Sequence[str] | Search,
        *,
        progress: Callable[[str], object] = lambda _: None,
    ) -> None:
        super().__init__([backend.name])
        self._backend = backend
        self._wanted = wanted if isinstance(wanted, Search) else _ids(wanted)
        self._report = progress

    def _traces(self, cleanup: ExitStack) -> Iterator[dict[str, Span]]:
        cleanup.callback(self._backend.close)
        wanted = self._wanted
        traces = self._found(wanted, Spill(cleanup)) if isinstance(wanted, Search) else self._named(wanted)
        return ({span.span_id: span for span in spans} for spans in traces)

    def _earlier_run(self, trace_id: str) -> list[Span]:
        fetched = self._fetch(trace_id) if _ID.fullmatch(trace_id) else []
        return [] if isinstance(fetched, Problem) else fetched

    def _named(self, trace_ids: list[str]) -> Iterator[list[Span]]:
        traces = []
        for fetched in self._fetch_all(trace_ids):
            if isinstance(fetched, Problem):
                self._backend.services()  # a wrong address is the likelier cause, and this says so
                raise TraceError(str(fetched))
            traces.append(fetched)
        return iter(sorted(traces, key=lambda spans: min(span.start for span in spans)))

    def _found(self, search: Search, answers: Spill) -> Iterator[list[Span]]:
        starts: dict[str, int] = {}
        sizes: dict[str, int] = {}  # of each trace that came with the search's answer
        finished = True
        for page in self._searchable(search).pages(self._backend):
            starts.update(page.starts)
            finished &= page.finished
            for trace_id, spans in page.traces.items():
                if len(spans) > sizes.get(trace_id, 0):
                    sizes[trace_id] = len(spans)
                    answers.add(trace_id, spans)
            self._report(f"{len(starts):,} traces found")
        if not finished:
            self._note("it left part of the window unsearched, so runs may be missing; try a shorter one")
        elif not starts and not self.problems and not search.conversation:
            raise TraceError(self._nothing_found(search))
        trace_ids = _ids(sorted(starts, key=lambda one: (starts[one], one)))
        for trace_id, fetched in zip(trace_ids, self._fetch_all(trace_ids), strict=True):
            # On Elasticsearch a request by id reads only the last few days, and a search only its window.
            spans = [] if isinstance(fetched, Problem) else fetched
            if len(spans) < sizes.get(trace_id, 0):
                yield [*answers.take(trace_id), *spans]
            elif isinstance(fetched, Problem):
                self.problems.append(fetched)
            else:
                yield spans

    def _searchable(self, search: Search) -> Search:
        """Wait until the backend would search to the end of the window, or say that it does not."""
        now = time.time()
        end = min(search.until.timestamp(), now) // 1 + 1
        if search.since.timestamp() > now or end < now - 3600 or not (delay := self._backend.delay()):
            return search
        if end + delay - now > LONGEST_WAIT:
            self._note(
                f"it does not search the last {delay:g} s, so runs may be missing; end the window earlier"
            )
            end = now - delay
        elif end + delay > now:
            self._backend.services()  # so that a wrong address is not waited for
            while (left := end + delay + 1 - time.time()) > 0:
                self._report(f"waiting {left:.0f} s for {self._backend.product} to make new runs searchable")
                time.sleep(min(left, 1))
        if end <= search.since.timestamp():
            raise TraceError(str(self.problems[-1]))
        return replace(search, until=min(search.until.astimezone(), datetime.fromtimestamp(end, UTC)))

    def _note(self, reason: str) -> None:
        self.problems.append(Problem(self._backend.name, None, reason))

    def _fetch_all(self, trace_ids: list[str]) -> Iterator[list[Span] | Problem]:
        with ThreadPoolExecutor(_CONCURRENT_FETCHES) as pool:
            for first in range(0, len(trace_ids), _CONCURRENT_FETCHES):
                self._report(f"{first:,} of {len(trace_ids):,} traces read")
                yield from pool.map(self._fetch, trace_ids[first : first + _CONCURRENT_FETCHES])

    def _fetch(self, trace_id: str) -> list[Span] | Problem:
        try:
            spans = [span for span in self._backend.fetch(trace_id) if span.trace_id == trace_id]
        except PartialTrace as error:
            return Problem(self._backend.name, None, str(error))
        except Refusal as refusal:
            if refusal.status not in _ABOUT_ONE_TRACE:
                raise
            said = str(refusal).removeprefix(self._backend.name)
            return Problem(self._backend.name, None, f"asked for the trace {trace_id}, it{said}")
        reason = f"it has no trace {trace_id}, which may have been sampled out, expired or not yet arrived"
        return spans or Problem(self._backend.name, None, reason)

    def _nothing_found(self, search: Search) -> str:
        known = self._backend.services()
        others = ", ".join(repr(name[:60]) for name in sorted(known)[:10]) + (", ..." if known[10:] else "")
        hint = f"; its services are {others}" if known and search.service not in known else ""
        return f"{self._backend.name} has no trace of {search.service!r} from {search.window}{hint}"


def _ids(written: Sequence[str]) -> list[str]:
    given = [one.strip() for one in ([written] if isinstance(written, str) else written)]
    for one in given:
        if not _ID.fullmatch(one) or not hex_id(one, TRACE_DIGITS):
            raise TraceError(f"{one[:60]!r} is not a trace id, which has 32 hex digits")
    return list(dict.fromkeys(hex_id(one, TRACE_DIGITS) for one in given))
