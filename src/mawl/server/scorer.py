"""Scores the traces that are due, and counts each run and each finding once."""

from __future__ import annotations

import errno
import sqlite3
import time
from collections import Counter
from collections.abc import Callable

import msgspec

from mawl.evaluation import Evaluator, RunResult
from mawl.server.index import Index, Series
from mawl.server.metrics import Counted, Metrics
from mawl.server.runs import Row, Runs

_AT_ONCE = 200  # traces in one transaction
_SPANS_AT_ONCE = 10_000
_PASSING = (errno.EMFILE, errno.ENFILE, errno.ENOMEM)


class Scorer:
    def __init__(
        self, evaluator: Evaluator, runs: Runs, index: Index, metrics: Metrics, clock: Callable[[], float]
    ) -> None:
        self._evaluator, self._runs, self._index = evaluator, runs, index
        self._metrics, self._clock = metrics, clock

    def close_some(self) -> bool:
        """Score traces that are over. False if there was none."""
        return self._score(self._due("closes"), over=True)

    def look_at_some(self) -> bool:
        """Score traces that are still open, or that are only to be listed. The open ones go first."""
        still_open = self._due("looks", "AND closes IS NOT NULL", "INDEXED BY closing")
        return self._score(still_open or self._due("looks"), over=False)

    def _due(self, column: str, condition: str = "", hint: str = "") -> list[sqlite3.Row]:
        query = f"SELECT * FROM traces {hint} WHERE {column} <= ? {condition} ORDER BY {column} LIMIT ?"
        due, spans = [], 0
        for trace in self._index.rows(query, self._clock(), _AT_ONCE):
            due.append(trace)
            if (spans := spans + trace["spans"]) > _SPANS_AT_ONCE:
                break
        return due

    def _score(self, traces: list[sqlite3.Row], *, over: bool) -> bool:
        amounts: Counter[Series] = Counter()
        scored = []
        for trace in traces:
            counted = msgspec.json.decode(trace["counted"] or b"{}", type=Counted)
            result, row = self._evaluate(trace)
            if result and trace["closes"] is not None:
                amounts.update(self._metrics.count(result, counted, over=over))
            scored.append((trace["number"], row, None if over else trace["closes"], counted))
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

    def _evaluate(self, trace: sqlite3.Row) -> tuple[RunResult | None, Row | None]:
        try:
            run = self._runs.load(trace)
            result = run and self._evaluator(run)
            return result, result and Row.of(result)
        except Exception as error:
            if isinstance(error, sqlite3.Error) or getattr(error, "errno", None) in _PASSING:
                raise  # no fault of this trace, which stays due
            # The error's message may quote the trace. `mawl evaluate ID` shows it to whoever may read that.
            kind = type(error).__name__
            self._metrics.problem("evaluation", "cannot score a run", run=trace["id"], error=kind)
            return None, Row(id=trace["id"], start_unix_nano=time.time_ns())
