"""Scores the traces that are due, and counts each run and each finding once.

A run that lacks only the parent of its first span is over after a minute of silence, if that span shows that
the run began there: it is a server's or a consumer's, has a remote parent, or is mawl's outermost agent.
What was in the store before the first start is listed, and moves no counter. Spans that come after their run
was pruned count as a new run.
"""

from __future__ import annotations

import errno
import sqlite3
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import groupby

import msgspec

from mawl import semconv
from mawl.evaluation import Evaluator, RunResult
from mawl.evaluation.attempts import attempts_of, rounds_of
from mawl.evaluation.problems import faults_of
from mawl.evaluation.results import Finding
from mawl.server.follower import QUIET_SECONDS
from mawl.server.index import Index, Series
from mawl.server.metrics import Counted, Metrics, Tally
from mawl.server.rows import Row, State, terms_of
from mawl.server.runs import History, Runs
from mawl.traces import Run

_BATCH_TRACES = 200  # traces in one transaction
_BATCH_SPANS = 10_000
_REPETITION = ("delegation-loop", "retry-storm", "repeated-side-effect")  # which need no caller to be known
_TRANSIENT = (errno.EMFILE, errno.ENFILE, errno.ENOMEM)


@dataclass
class _Scored:
    closes: float | None  # None if it is over
    counted: Counted
    row: Row | None = None
    faults: list[Finding] = field(default_factory=list)
    terms: list[str] = field(default_factory=list)
    pruned: bool = False  # it is over, and none of its calls is left in the store


class Scorer:
    """`last_held` tells when a call of a trace was last seen to wait for approval, by `clock`."""

    def __init__(
        self,
        evaluator: Evaluator,
        runs: Runs,
        index: Index,
        metrics: Metrics,
        idle: float,
        clock: Callable[[], float],
        last_held: Callable[[str], float],
    ) -> None:
        self._evaluator, self._runs, self._index = evaluator, runs, index
        self._metrics, self._clock, self._last_held = metrics, clock, last_held
        self._history = History(runs)
        self._quiet, self._idle = min(idle, QUIET_SECONDS), idle

    def score_finished(self, by: float) -> bool:
        """Score traces that may have been over by then. False if there was none."""
        return self._score(self._due("WHERE closes <= ? ORDER BY closes", by), closing_by=by)

    def score_open(self) -> bool:
        """Score traces that are still open, and then those that are only to be listed."""
        return self._score(self._due("WHERE looks <= ? ORDER BY looks DESC", self._clock()), closing_by=None)

    def _due(self, which: str, moment: float) -> list[sqlite3.Row]:
        due, spans = [], 0
        for trace in self._index.rows(f"SELECT * FROM traces {which} LIMIT {_BATCH_TRACES}", moment):
            due.append(trace)
            if (spans := spans + trace["spans"]) > _BATCH_SPANS:
                break
        return due

    def _score(self, traces: list[sqlite3.Row], *, closing_by: float | None) -> bool:
        amounts: Counter[Series] = Counter()
        scored = {trace["number"]: self._score_one(trace, closing_by, amounts) for trace in traces}
        if scored:
            with self._index.transaction() as db:
                for number, one in scored.items():
                    db.execute(
                        "UPDATE traces SET looks = NULL, closes = ?, counted = ? WHERE number = ?",
                        [one.closes, msgspec.json.encode(one.counted), number],
                    )
                    if one.row:
                        one.row.save(db, number, one.terms, one.faults)
                    if one.pruned:
                        db.execute("DELETE FROM traces WHERE number = ?", [number])
                self._index.add(amounts)
        return bool(scored)

    def _score_one(self, trace: sqlite3.Row, closing_by: float | None, amounts: Counter[Series]) -> _Scored:
        counted = msgspec.json.decode(trace["counted"] or b"{}", type=Counted)
        closes = trace["closes"] if closing_by is None else None
        try:
            run = self._runs.load(trace, self._history)
            result = run and self._evaluator(run)
            if closing_by is not None and (run or counted.pending):
                closes = next((end for end in self._deadlines(trace, run) if end > closing_by), None)
        except Exception as error:
            if isinstance(error, sqlite3.Error) or getattr(error, "errno", None) in _TRANSIENT:
                raise  # no fault of this trace, which stays due
            # The error's message may quote the trace. `mawl evaluate ID` shows it to whoever may read that.
            kind = type(error).__name__
            self._metrics.problem("evaluation", "cannot score a run", run=trace["id"], error=kind)
            return _Scored(closes, counted, Row(id=trace["id"], start_unix_nano=time.time_ns()))
        over = closes is None
        if not (run and result):
            if not (over and counted.pending):
                return _Scored(closes, counted)
            amounts.update(self._metrics.count(counted.pending, counted, over=True))
            return _Scored(None, counted, pruned=True)
        status = ending = _ending(run)
        counted.pending = None if over else Tally.of(result, ending)
        if not over and self._clock() >= trace["heard"] + self._quiet:
            status, result = "waiting", _only_severe(result)
        elif not over:
            status, result = "running", _only_certain(run, result, self._evaluator.thresholds.failures)
        if trace["closes"] is not None:  # or it is history, or only being listed anew
            amounts.update(self._metrics.count(Tally.of(result, status), counted, over=over))
        return _Scored(closes, counted, Row.of(run, result, status), faults_of(result), terms_of(run))

    def _deadlines(self, trace: sqlite3.Row, run: Run | None) -> Iterator[float]:
        """The times until which more spans are awaited, earliest first. A run that has finished has none.

        A span is sent when it ends, so a run in a long call is as silent as one that has crashed.
        """
        if run and trace["ended"] and not run.missing_parents and (run.unsampled or not run.lost_spans):
            return
        yield trace["heard"] + self._quiet
        held = self._last_held(trace["id"])
        if held >= trace["heard"] or not (run and self._is_whole(trace, run)):
            yield max(trace["heard"], held) + self._idle

    def _is_whole(self, trace: sqlite3.Row, run: Run) -> bool:
        """Whether it lacks only parents, of spans which show that the run began with them."""
        if run.lost_spans or not run.missing_parents:
            return False
        outermost = {
            step.span_id
            for step in run.steps
            if step.kind in ("agent", "workflow")
            and semconv.UNCOUNTED in step.attributes
            and semconv.ENCLOSING_SPAN not in step.attributes
        }
        unexplained = set(run.missing_parents) - outermost
        return not unexplained or unexplained <= self._runs.entry_spans(trace)


def _ending(run: Run) -> State:
    """The run's status, if no more spans come."""
    outermost = (step for step in run.steps if step.kind in ("agent", "workflow") and step.agent is None)
    if run.status != "incomplete" or run.lost_spans or run.unsampled:
        return run.status
    return "paused" if any(step.outcome == "interrupted" for step in outermost) else "incomplete"


def _only_severe(result: RunResult) -> RunResult:
    """Half a run seems to ignore results and errors, so its warnings wait until it is over."""
    findings = [one for one in result.findings if one.severity in ("error", "critical")]
    return msgspec.structs.replace(result, findings=findings, failure=None)


def _only_certain(run: Run, result: RunResult, failures: int) -> RunResult:
    """The result of a run that is still sending, with only the severe findings that later spans cannot undo.

    A call whose callers have not ended seems to have none, so a refusal by the server's policy stands only if
    the app's own recorded it too. Failures are a storm only once no later success can excuse them.
    """
    refused = {step.span_id for step in run.steps if step.ruling and step.ruling.verdict != "allow"}
    storming = refused.union(_certain_retry_storms(run, failures))
    findings = [
        one
        for one in result.findings
        if (one.rule != "retry-storm" or storming.intersection(one.span_ids))
        and (result.policy_check is None or one.rule in _REPETITION or refused.intersection(one.span_ids))
    ]
    return _only_severe(msgspec.structs.replace(result, findings=findings))


def _certain_retry_storms(run: Run, failures: int) -> Iterator[str]:
    """Span ids of the tries whose agent has ended, or in which over `failures` rounds failed in a row."""
    for tries in attempts_of(run):
        owner = tries[0].owner
        streaks = (len(list(rounds)) for failed, rounds in groupby(rounds_of(tries)) if failed)
        if (owner is not None and not owner.inferred) or max(streaks, default=0) > failures:
            yield from (attempt.step.span_id for attempt in tries)
