"""Scores the traces that are due, and counts each run and each finding once."""

from __future__ import annotations

import errno
import sqlite3
import time
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import groupby

import msgspec

from mawl.evaluation import Evaluator, RunResult
from mawl.evaluation.attempts import attempts_of, rounds_of
from mawl.server.index import Index, Series
from mawl.server.metrics import Counted, Metrics
from mawl.server.runs import Row, Runs
from mawl.traces import Run

_BATCH_TRACES = 200  # traces in one transaction
_BATCH_SPANS = 10_000
_REPETITION = ("delegation-loop", "retry-storm", "repeated-side-effect")  # which need no caller to be known
_TRANSIENT = (errno.EMFILE, errno.ENFILE, errno.ENOMEM)


class Scorer:
    def __init__(
        self,
        evaluator: Evaluator,
        runs: Runs,
        index: Index,
        metrics: Metrics,
        idle: float,
        clock: Callable[[], float],
    ) -> None:
        self._evaluator, self._runs, self._index = evaluator, runs, index
        self._metrics, self._idle, self._clock = metrics, idle, clock

    def score_finished(self, by: float) -> bool:
        """Score traces that were over by then. False if there was none."""
        return self._score(self._due("WHERE closes <= ? ORDER BY closes", by), closing=True)

    def score_open(self) -> bool:
        """Score traces that are still open, and then those that are only to be listed."""
        return self._score(self._due("WHERE looks <= ? ORDER BY looks DESC", self._clock()), closing=False)

    def _due(self, which: str, moment: float) -> list[sqlite3.Row]:
        due, spans = [], 0
        for trace in self._index.rows(f"SELECT * FROM traces {which} LIMIT {_BATCH_TRACES}", moment):
            due.append(trace)
            if (spans := spans + trace["spans"]) > _BATCH_SPANS:
                break
        return due

    def _score(self, traces: list[sqlite3.Row], *, closing: bool) -> bool:
        amounts: Counter[Series] = Counter()
        scored = [(trace["number"], *self._score_one(trace, closing, amounts)) for trace in traces]
        if scored:
            with self._index.transaction() as db:
                for number, row, closes, counted in scored:
                    db.execute(
                        "UPDATE traces SET looks = NULL, closes = ?, counted = ? WHERE number = ?",
                        [closes, msgspec.json.encode(counted), number],
                    )
                    if row:
                        row.save(db, number)
                self._index.add(amounts)
        return bool(scored)

    def _score_one(
        self, trace: sqlite3.Row, closing: bool, amounts: Counter[Series]
    ) -> tuple[Row | None, float | None, Counted]:
        """Its row of the list, when it closes if it stays open, and what it has counted by now."""
        counted = msgspec.json.decode(trace["counted"] or b"{}", type=Counted)
        closes = None if closing else trace["closes"]
        try:
            run = self._runs.load(trace)
            result = run and self._evaluator(run)
        except Exception as error:
            if isinstance(error, sqlite3.Error) or getattr(error, "errno", None) in _TRANSIENT:
                raise  # no fault of this trace, which stays due
            # The error's message may quote the trace. `mawl evaluate ID` shows it to whoever may read that.
            kind = type(error).__name__
            self._metrics.problem("evaluation", "cannot score a run", run=trace["id"], error=kind)
            return Row(id=trace["id"], start_unix_nano=time.time_ns()), closes, counted
        if not (run and result):
            return None, closes, counted
        if closing and trace["ended"] and run.missing_parents and counted.waited_at != trace["spans"]:
            # The root overtook other spans, as it does when a request has to be sent again.
            counted.waited_at, closes = trace["spans"], self._clock() + self._idle
        over = closes is None
        if not over:
            result = _partial_result(run, result, self._evaluator.thresholds.failures)
        if trace["closes"] is not None:  # or it is history, or only being listed anew
            amounts.update(self._metrics.count(result, counted, over=over))
        return Row.of(result, over=over), closes, counted


def _partial_result(run: Run, result: RunResult, failures: int) -> RunResult:
    """The result of an unfinished run, with only the severe findings that later spans cannot undo.

    Half a run seems to ignore results and errors. And a call whose callers have not ended seems to have none,
    so a refusal by the server's policy stands only if the app's own recorded it too. Failures are a storm
    only once no later success can excuse them.
    """
    refused = {step.span_id for step in run.steps if step.ruling and step.ruling.verdict != "allow"}
    storming = refused.union(_certain_retry_storms(run, failures))
    findings = [
        one
        for one in result.findings
        if one.severity in ("error", "critical")
        and (one.rule != "retry-storm" or storming.intersection(one.span_ids))
        and (result.policy_check is None or one.rule in _REPETITION or refused.intersection(one.span_ids))
    ]
    return msgspec.structs.replace(result, findings=findings)


def _certain_retry_storms(run: Run, failures: int) -> Iterator[str]:
    """Span ids of the tries whose agent has ended, or in which over `failures` rounds failed in a row."""
    for tries in attempts_of(run):
        owner = tries[0].owner
        streaks = (len(list(rounds)) for failed, rounds in groupby(rounds_of(tries)) if failed)
        if (owner is not None and not owner.inferred) or max(streaks, default=0) > failures:
            yield from (attempt.step.span_id for attempt in tries)
