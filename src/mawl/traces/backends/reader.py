"""A backend's traces as runs."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from mawl.traces.backends.backend import Backend, PartialTrace
from mawl.traces.backends.search import Search
from mawl.traces.reader import Reader
from mawl.traces.source import Problem
from mawl.traces.span import TRACE_DIGITS, Span, TraceError, hex_id

_ID = re.compile(r"(0x)?[0-9a-f]{1,32}", re.IGNORECASE)
_CONCURRENT_FETCHES = 4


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
        traces = self._found(wanted) if isinstance(wanted, Search) else self._named(wanted)
        return ({span.span_id: span for span in spans} for spans in traces)

    def _named(self, trace_ids: list[str]) -> Iterator[list[Span]]:
        traces = []
        for fetched in self._fetch_all(trace_ids):
            if isinstance(fetched, Problem):
                self._backend.services()  # a wrong address is the likelier cause, and this says so
                raise TraceError(str(fetched))
            traces.append(fetched)
        return iter(sorted(traces, key=lambda spans: min(span.start for span in spans)))

    def _found(self, search: Search) -> Iterator[list[Span]]:
        starts: dict[str, int] = {}
        finished = True
        for page in search.pages(self._backend):
            starts.update(page.starts)
            finished &= page.finished
            self._report(f"{len(starts):,} traces found")
        if not finished:
            reason = "it left part of the window unsearched, so runs may be missing; try a shorter one"
            self.problems.append(Problem(self._backend.name, None, reason))
        elif not starts:
            raise TraceError(self._nothing_found(search))
        for fetched in self._fetch_all(_ids(sorted(starts, key=lambda one: (starts[one], one)))):
            if isinstance(fetched, Problem):
                self.problems.append(fetched)
            else:
                yield fetched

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
