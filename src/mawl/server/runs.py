"""Loads one indexed run from the store, or lists many."""

from __future__ import annotations

import itertools
import sqlite3
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from mawl.evaluation.problems import Problem, group
from mawl.evaluation.results import SEVERITIES, Finding, RunResult, Severity
from mawl.otlp.structs import Request, SpanIds
from mawl.report import phrases
from mawl.server.index import Index
from mawl.store import TraceStore
from mawl.traces import Run, parse_spans
from mawl.traces.assemble import assemble

PAGE = 50
SUMMED = 1000  # the summary of a list is of this many runs at most, so that it stays quick
GROUPED = 20_000  # and the problems are of this many

State = Literal["running", "waiting", "completed", "failed", "blocked", "paused", "incomplete", "unscored"]
OPEN = ("running", "waiting")
ENDINGS = ("completed", "failed", "blocked", "paused", "incomplete")

_NAME, _AGENTS = 120, 20
_LARGEST = 2**63 - 1  # one run's absurd number must not break the list of all
_FROM = "FROM runs JOIN traces ON number = trace"
_REMOTE_PARENT = 0x200  # of OTLP's span flags
_ENTRY_KINDS = (2, 5, "SPAN_KIND_SERVER", "SPAN_KIND_CONSUMER")


class _Link(SpanIds, gc=False):
    kind: object = None
    flags: object = None


_decode_links = msgspec.json.Decoder(Request[msgspec.Raw, _Link]).decode
_decode_faults = msgspec.json.Decoder(list[Finding]).decode


class Found(Struct):
    rule: str
    severity: Severity
    count: int


class Row(Struct, kw_only=True):
    """A run, in a bounded space. Its status is `unscored` if the evaluator failed on it."""

    id: str
    status: State = "unscored"
    service: str | None = None
    start_unix_nano: int
    seconds: float | None = None
    score: float | None = None
    measured: int = 0
    agents: list[str] = []
    findings: list[Found] = []  # the most severe first
    tokens: int | None = None
    cost_usd: float | None = None
    scripted: bool = False

    @classmethod
    def of(cls, result: RunResult, status: State) -> Row:
        found = Counter((finding.rule, finding.severity) for finding in result.findings)
        tokens = phrases.total_tokens(result.usage)
        return cls(
            id=result.id,
            status=status,
            service=result.service and phrases.clean(result.service, _NAME),
            start_unix_nano=min(max(result.start_unix_nano, 0), _LARGEST),
            seconds=result.seconds,
            score=None if status in OPEN else result.score,
            measured=result.measured,
            agents=[phrases.clean(name, _NAME) for name in result.agents[:_AGENTS]],
            findings=[Found(rule, severity, count) for (rule, severity), count in found.items()],
            tokens=tokens and min(tokens, _LARGEST),
            cost_usd=result.usage.cost_usd,
            scripted=result.scripted,
        )

    def save(self, db: sqlite3.Connection, number: int, faults: Sequence[Finding]) -> None:
        severity = max((SEVERITIES.index(found.severity) for found in self.findings), default=-1)
        rules = "".join(f"\n{found.rule}\n" for found in self.findings)
        words = "\n".join([self.id, self.service or "", *self.agents]).casefold()
        start = self.start_unix_nano / 1e9
        listed = msgspec.json.encode(self)
        values = number, start, self.service, self.status, self.score, severity, rules, words, listed
        brief = [msgspec.structs.replace(fault, span_ids=[]) for fault in faults]
        kept = msgspec.json.encode(brief) if brief else None
        db.execute("REPLACE INTO runs VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", (*values, kept))


class Filters(Struct, forbid_unknown_fields=True):
    """The query of a list's URL."""

    q: str | None = None  # part of a run's id, its service or one of its agents
    service: str | None = None
    status: State | None = None
    severity: Severity | None = None  # or worse
    rule: str | None = None
    under: Annotated[float, Meta(ge=0, le=101)] | None = None
    order: Literal["newest", "lowest"] = "newest"
    page: Annotated[int, Meta(ge=1, le=10**9)] = 1


class Summary(Struct):
    runs: int
    running: int  # or waiting
    with_errors: int  # or critical findings
    mean_score: float | None  # of those that are over


class Listing(Struct):
    runs: list[Row]
    more: bool
    summary: Summary


class Problems(Struct):
    problems: list[Problem]
    runs: int  # that were looked through
    cut: bool  # older ones were left out


class Runs:
    def __init__(self, store: TraceStore, index: Index) -> None:
        self._store, self._index = store, index

    def load(self, trace: sqlite3.Row) -> Run | None:
        """None if the trace has no agent, tool or model span."""
        trace_id = trace["id"]
        spans = {
            s.span_id: s for line in self._lines(trace) for s in parse_spans(line) if s.trace_id == trace_id
        }
        return assemble(spans) if spans else None

    def entry_spans(self, trace: sqlite3.Row) -> set[str]:
        """Ids of the spans whose parent is in another process, which may send its own spans elsewhere."""
        return {
            span.span_id.lower()
            for line in self._lines(trace)
            for span in _decode_links(line).spans()
            if span.kind in _ENTRY_KINDS or (isinstance(span.flags, int) and span.flags & _REMOTE_PARENT)
        }

    def _lines(self, trace: sqlite3.Row) -> Iterator[bytes]:
        lines = self._index.rows("SELECT segment, start, size FROM lines WHERE trace = ?", trace["number"])
        for segment, places in itertools.groupby(lines, key=lambda line: line["segment"]):
            with suppress(FileNotFoundError), self._store.segment(segment).open("rb", buffering=0) as file:
                for _, start, size in places:
                    file.seek(start)
                    yield file.read(size)

    def starting_with(self, prefix: str) -> list[sqlite3.Row]:
        """The traces of two runs at most, which is enough to tell that a prefix is too short."""
        query = f"SELECT traces.*, status {_FROM} WHERE id >= ? AND id < ? LIMIT 2"
        return self._index.rows(query, prefix, prefix + "g")

    def services(self) -> list[str]:
        recent = f"SELECT service FROM runs ORDER BY start DESC LIMIT {SUMMED}"
        query = f"SELECT DISTINCT service FROM ({recent}) WHERE service NOT NULL ORDER BY 1 LIMIT 100"
        return [service for [service] in self._index.rows(query)]

    def problems(self, service: str | None, since: float) -> Problems:
        """Those of the latest runs that started after `since`."""
        latest = (
            "SELECT trace, faults NOT NULL FROM runs WHERE start >= ?1 AND (?2 IS NULL OR service = ?2)"
            f" ORDER BY start DESC LIMIT {GROUPED + 1}"
        )
        runs = self._index.rows(latest, since, service)
        faulty = [number for number, has_faults in runs[:GROUPED] if has_faults]
        return Problems(group(self._faults(faulty)), len(runs[:GROUPED]), len(runs) > GROUPED)

    def _faults(self, numbers: list[int]) -> Iterator[tuple[str, int, list[Finding]]]:
        """A few at a time, so that the scorer can use the index in between."""
        for first in range(0, len(numbers), 200):
            some = numbers[first : first + 200]
            chosen = f"faults NOT NULL AND number IN ({','.join('?' * len(some))})"
            for listed, faults in self._index.rows(f"SELECT listed, faults {_FROM} WHERE {chosen}", *some):
                row = msgspec.json.decode(listed, type=Row)
                yield row.id, row.start_unix_nano, _decode_faults(faults)

    def matching(self, filters: Filters) -> Listing:
        tests = {
            "instr(words, ?)": filters.q and filters.q.strip().casefold(),
            "service = ?": filters.service,
            "status = ?": filters.status,
            "severity >= ?": filters.severity and SEVERITIES.index(filters.severity),
            "instr(rules, ?)": filters.rule and f"\n{filters.rule}\n",
            "score < ?": filters.under,
        }
        given = {test: value for test, value in tests.items() if value is not None}
        matches = f"{_FROM} WHERE {' AND '.join(given) or 'true'}"
        order = "start DESC" if filters.order == "newest" else "score IS NULL, score, start DESC"
        found = self._index.rows(
            f"SELECT listed {matches} ORDER BY {order} LIMIT ? OFFSET ?",
            *given.values(),
            PAGE + 1,
            PAGE * (filters.page - 1),
        )
        [summary] = self._index.rows(
            "SELECT count(*), count(*) FILTER (WHERE status IN ('running', 'waiting')),"
            " count(*) FILTER (WHERE severity >= ?),"
            " round(avg(score), 1)"
            f" FROM (SELECT score, severity, status {matches} ORDER BY start DESC LIMIT {SUMMED})",
            SEVERITIES.index("error"),
            *given.values(),
        )
        rows = [msgspec.json.decode(listed, type=Row) for [listed] in found[:PAGE]]
        return Listing(rows, len(found) > PAGE, Summary(*summary))
