"""The Prometheus metrics. Every series exists from the start, so none appears with its first count."""

from __future__ import annotations

import math
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence

from msgspec import Struct
from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
    SummaryMetricFamily,
)
from prometheus_client.registry import Collector

from mawl._internal import diagnostics
from mawl.evaluation import Rule, RunResult
from mawl.evaluation.dimensions import DIMENSIONS
from mawl.server.held_calls import HeldCalls
from mawl.server.index import Index, Series
from mawl.server.rows import ENDINGS

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
OTHER = "other"
SPANS = "spans"

_BUCKETS = (20.0, 40.0, 50.0, 60.0, 70.0, 80.0, 85.0, 90.0, 95.0, 100.0)  # a score is capped at 40, 50 or 70
_OUTCOMES = ("new", "duplicate", "rejected", "unscored")
_CODES = (200, 400, 401, 403, 405, 408, 413, 415, 429, 503)
_PROBLEMS = (
    "store",  # it could not be written
    "evaluation",  # the evaluator failed on a run
    "too_large",  # a run was scored on only its first spans
    "expired",  # spans were pruned before their run was over
    "unreadable",  # a damaged line
    "refused",  # a request got 400, 413 or 415
)
_LOG_SECONDS = 10.0  # between two lines about one kind of problem


class Tally(Struct):
    """As much of a result as the counters need."""

    service: str | None
    status: str
    scores: dict[str, float]  # of the measured dimensions, and under "" of the run
    findings: dict[str, int]

    @classmethod
    def of(cls, result: RunResult, status: str) -> Tally:
        scores = {"": result.score} | {name: one.score for name, one in result.dimensions.items()}
        measured = {name: score for name, score in scores.items() if score is not None}
        return cls(result.service, status, measured, Counter(finding.rule for finding in result.findings))


class Counted(Struct):
    """What one run has added to the counters, so that scoring it again adds only what is new."""

    run: bool = False
    findings: dict[str, int] = {}
    pending: Tally | None = None  # what an open run will count as, if its spans are pruned before it is over


class Metrics(Collector):
    """Counts of runs and spans are in the index. Those that must move when the disk is full are in memory."""

    def __init__(self, index: Index, rules: Sequence[Rule], services: Iterable[str], held: HeldCalls) -> None:
        self.backlog: Callable[[], int] = lambda: 0
        self._index, self._rules, self._held = index, rules, held
        self._services = list(dict.fromkeys([*services, OTHER]))
        self._lock = threading.Lock()
        self._counts: Counter[object] = Counter()
        self._logged: dict[str, float] = {}
        self._registry = CollectorRegistry()
        self._registry.register(self)
        ProcessCollector(registry=self._registry)

    def answered(self, code: int, rejected: int = 0) -> None:
        with self._lock:
            self._counts.update({code: 1, "rejected": rejected})

    def problem(self, kind: str, event: str, count: int = 1, **fields: object) -> None:
        with self._lock:
            self._counts[kind] += count
            if time.monotonic() < self._logged.get(kind, -math.inf) + _LOG_SECONDS:
                return
            self._logged[kind] = time.monotonic()
        diagnostics.logger().warning(event, **fields)

    def count(self, tally: Tally, counted: Counted, *, over: bool) -> Counter[Series]:
        """What a result adds, which is noted in `counted`. Until a run is over, that is only findings."""
        service = tally.service if tally.service in self._services else OTHER
        amounts: Counter[Series] = Counter()
        for rule, count in (Counter(tally.findings) - Counter(counted.findings)).items():
            amounts["findings", service, rule] = count
            counted.findings[rule] = tally.findings[rule]
        if over and not counted.run:
            counted.run = True
            amounts["runs", service, tally.status] = 1
            for name, score in tally.scores.items():
                amounts["count", service, name] = 1
                amounts["tenths", service, name] = round(score * 10)
            if "" in tally.scores:
                edges = [edge for edge in _BUCKETS if tally.scores[""] <= edge]
                amounts.update(("bucket", service, str(edge)) for edge in edges)
        return amounts

    def exposition(self) -> bytes:
        return generate_latest(self._registry)

    def collect(self) -> Iterator[Metric]:
        totals = Counter(self._index.totals())
        yield from self._of_runs(totals)
        yield from self._of_the_server(totals)
        held = self._held
        yield GaugeMetricFamily("mawl_state_up", "Whether the state store answers.", held.is_up)
        yield GaugeMetricFamily(
            "mawl_approvals_waiting", "Calls that wait for approval.", held.summary.waiting
        )
        yield GaugeMetricFamily("mawl_approval_wait_seconds", "Of the oldest of them.", held.longest_wait())

    def _of_runs(self, totals: Counter[Series]) -> Iterator[Metric]:
        runs = CounterMetricFamily("mawl_runs", "Runs that are over.", labels=["service", "status"])
        findings = CounterMetricFamily("mawl_findings", "Findings.", labels=["service", "rule", "severity"])
        scores = HistogramMetricFamily("mawl_run_score", "Scores of runs, from 0 to 100.", labels=["service"])
        dimensions = SummaryMetricFamily(
            "mawl_dimension_score", "Scores of the measured dimensions.", labels=["service", "dimension"]
        )
        for service in self._services:
            for status in ENDINGS:
                runs.add_metric([service, status], totals["runs", service, status])
            for rule in self._rules:
                findings.add_metric([service, rule.id, rule.severity], totals["findings", service, rule.id])
            buckets = [(str(edge), totals["bucket", service, str(edge)]) for edge in _BUCKETS]
            buckets.append(("+Inf", totals["count", service, ""]))
            scores.add_metric([service], buckets, totals["tenths", service, ""] / 10)
            for name in DIMENSIONS:
                count, tenths = totals["count", service, name], totals["tenths", service, name]
                dimensions.add_metric([service, name], count, tenths / 10)
        yield from (runs, findings, scores, dimensions)

    def _of_the_server(self, totals: Counter[Series]) -> Iterator[Metric]:
        counts = self._counts
        spans = {outcome: totals[SPANS, "", outcome] + counts[outcome] for outcome in _OUTCOMES}
        for name, meaning, label, values in (
            ("spans", "Spans, by what became of them.", "outcome", spans),
            ("requests", "Answers to /v1/traces.", "code", {str(code): counts[code] for code in _CODES}),
            ("problems", "What the server could not do.", "kind", {kind: counts[kind] for kind in _PROBLEMS}),
        ):
            family = CounterMetricFamily(f"mawl_serve_{name}", meaning, labels=[label])
            for value, count in values.items():
                family.add_metric([value], count)
            yield family
        [[still_open]] = self._index.rows("SELECT count(*) FROM traces WHERE closes IS NOT NULL")
        yield GaugeMetricFamily("mawl_serve_open_runs", "Traces that are not over yet.", still_open)
        yield GaugeMetricFamily("mawl_serve_backlog_bytes", "Acknowledged, and not yet read.", self.backlog())
