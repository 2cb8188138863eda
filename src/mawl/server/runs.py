"""Loads one indexed run from the store, or lists many."""

from __future__ import annotations

import itertools
import sqlite3
from collections import Counter
from contextlib import suppress
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from mawl.evaluation.results import SEVERITIES, RunResult, Severity
from mawl.report import phrases
from mawl.server.index import Index
from mawl.store import TraceStore
from mawl.traces import Run, Span, parse_spans
from mawl.traces.assemble import assemble

PAGE = 50
SUMMED = 1000  # the summary of a list is of this many runs at most, so that it stays quick

State = Literal["running", "completed", "failed", "blocked", "incomplete", "unscored"]

_NAME, _AGENTS = 120, 20
_LARGEST = 2**63 - 1  # one run's absurd number must not break the list of all
_FROM = "FROM runs JOIN traces ON number = trace"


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
    def of(cls, result: RunResult, *, over: bool) -> Row:
        found = Counter((finding.rule, finding.severity) for finding in result.findings)
        tokens = phrases.total_tokens(result.usage)
        return cls(
            id=result.id,
            status=result.status if over else "running",
            service=result.service and phrases.clean(result.service, _NAME),
            start_unix_nano=min(max(result.start_unix_nano, 0), _LARGEST),
            seconds=result.seconds,
            score=result.score if over else None,
            measured=result.measured,
            agents=[phrases.clean(name, _NAME) for name in result.agents[:_AGENTS]],
            findings=[Found(rule, severity, count) for (rule, severity), count in found.items()],
            tokens=tokens and min(tokens, _LARGEST),
            cost_usd=result.usage.cost_usd,
            scripted=result.scripted,
        )

    def save(self, db: sqlite3.Connection, number: int) -> None:
        severity = max((SEVERITIES.index(found.severity) for found in self.findings), default=-1)
        rules = "".join(f"\n{found.rule}\n" for found in self.findings)
        words = "\n".join([self.id, self.service or "", *self.agents]).casefold()
        start = self.start_unix_nano / 1e9
        listed = msgspec.json.encode(self)
        values = number, start, self.service, self.status, self.score, severity, rules, words, listed
        db.execute("REPLACE INTO runs VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", values)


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
    running: int
    with_errors: int  # or critical findings
    mean_score: float | None  # of those that are over


class Listing(Struct):
    runs: list[Row]
    more: bool
    summary: Summary


class Runs:
    def __init__(self, store: TraceStore, index: Index) -> None:
        self._store, self._index = store, index

    def load(self, trace: sqlite3.Row) -> Run | None:
        """None if the trace has no agent, tool or model span."""
        lines = self._index.rows("SELECT segment, start, size FROM lines WHERE trace = ?", trace["number"])
        spans: dict[str, Span] = {}
        trace_id = trace["id"]
        for segment, places in itertools.groupby(lines, key=lambda line: line["segment"]):
            with suppress(FileNotFoundError), self._store.segment(segment).open("rb", buffering=0) as file:
                for _, start, size in places:
                    file.seek(start)
                    spans |= {s.span_id: s for s in parse_spans(file.read(size)) if s.trace_id == trace_id}
        return assemble(spans) if spans else None

    def starting_with(self, prefix: str) -> list[sqlite3.Row]:
        """The traces of two runs at most, which is enough to tell that a prefix is too short."""
        query = f"SELECT traces.*, status {_FROM} WHERE id >= ? AND id < ? LIMIT 2"
        return self._index.rows(query, prefix, prefix + "g")

    def services(self) -> list[str]:
        recent = f"SELECT service FROM runs ORDER BY start DESC LIMIT {SUMMED}"
        query = f"SELECT DISTINCT service FROM ({recent}) WHERE service NOT NULL ORDER BY 1 LIMIT 100"
        return [service for [service] in self._index.rows(query)]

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
            "SELECT count(*), count(*) FILTER (WHERE status = 'running'),"
            " count(*) FILTER (WHERE severity >= ?),"
            " round(avg(score), 1)"
            f" FROM (SELECT score, severity, status {matches} ORDER BY start DESC LIMIT {SUMMED})",
            SEVERITIES.index("error"),
            *given.values(),
        )
        rows = [msgspec.json.decode(listed, type=Row) for [listed] in found[:PAGE]]
        return Listing(rows, len(found) > PAGE, Summary(*summary))
