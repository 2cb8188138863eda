"""Indexes new lines in the store's segments, whoever wrote them, and schedules each trace's scoring."""

from __future__ import annotations

import os
import sqlite3
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from mawl.otlp.structs import Request, SpanIds
from mawl.server.index import Index, Series
from mawl.server.metrics import SPANS, Metrics
from mawl.server.otlp import LONGEST_LINE
from mawl.server.segments import SegmentWatcher
from mawl.store import TraceStore, is_received

SETTLE_SECONDS = 2.0  # after the root span, for those of other processes
FIRST_LOOK_SECONDS = 5.0
QUIET_SECONDS = 60.0  # of silence, after which an unfinished run is waiting, or has crashed
MAX_RUN_SPANS = 50_000
MAX_RUN_BYTES = 2**30

_LOWEST_PRIORITY = 0.0  # a time that is always past, and sorts last
_STEP_BYTES = 4 * 2**20
_STEP_LINES = 2000


_decode = msgspec.json.Decoder(Request[msgspec.Raw, SpanIds]).decode


@dataclass
class _Cursor:
    path: Path
    read: int
    history: int
    size: int


@dataclass
class _Chunk:
    """The lines of one read. Either all were there before the index, or all are live."""

    end: int
    traces: dict[str, dict[tuple[int, int], list[SpanIds]]] = field(default_factory=dict)  # by start and size
    unreadable: int = 0


class Follower:
    def __init__(
        self, store: TraceStore, index: Index, metrics: Metrics, idle: float, clock: Callable[[], float]
    ) -> None:
        self.unread = 0  # bytes that the receiver wrote, as of the last step
        self._store, self._index, self._metrics = store, index, metrics
        self._quiet, self._clock = min(idle, QUIET_SECONDS), clock
        self._watcher = SegmentWatcher(store)
        self._watcher.changed.update(name for [name] in index.rows("SELECT name FROM segments"))
        self._cursors: dict[str, _Cursor] = {}  # of the segments with something unread

    def resume(self, fingerprint: str) -> None:
        """Restart the timers of the open traces, and rescore all if the evaluator has changed."""
        now = self._clock()
        with self._index.transaction() as db:
            db.execute(  # one that was scored and left open may be waiting for a request to be sent again
                "UPDATE traces SET seen = :now, looks = :looks,"
                " closes = CASE WHEN ended AND counted IS NULL THEN :settled ELSE :quiet END,"
                " heard = CASE WHEN number IN (SELECT trace FROM runs WHERE status = 'waiting')"
                " THEN min(heard, :now) ELSE :now END WHERE closes IS NOT NULL",
                {
                    "now": now,
                    "looks": now + self._rescore_delay(0),
                    "settled": now + self._close_delay(True, 0),
                    "quiet": now + self._quiet,
                },
            )
            if db.execute("SELECT fingerprint FROM settings").fetchone()[0] != fingerprint:
                db.execute("UPDATE settings SET fingerprint = ?", [fingerprint])
                db.execute("UPDATE traces SET looks = ? WHERE closes IS NULL", [_LOWEST_PRIORITY])

    def step(self) -> bool:
        """Read a few megabytes, live spans before history. False if there was nothing to read."""
        cursors = self._unread_segments()
        room, moved = _STEP_BYTES, False
        for cursor in sorted(
            cursors, key=lambda p: (p.read < p.history, not is_received(p.path), p.path.name)
        ):
            if room > 0:
                before = cursor.read
                with suppress(FileNotFoundError):  # pruned just now
                    self._advance(cursor)
                room -= cursor.read - before
                moved = moved or cursor.read > before
        self.unread = sum(
            p.size - min(p.size, max(p.read, p.history)) for p in cursors if is_received(p.path)
        )
        return moved

    def _unread_segments(self) -> list[_Cursor]:
        """The segments with something unread. Those that have gone, or shrunk, are forgotten."""
        self._watcher.look()
        for name in list(self._watcher.changed):
            size = self._watcher.sizes.get(name, -1)
            known = self._index.rows("SELECT read, history FROM segments WHERE name = ?", name)
            if known and size < known[0]["read"]:
                self._forget(name)
                known = []
            read, history = known[0] if known else (0, 0)
            self._cursors[name] = _Cursor(self._store.segment(name), read, history, size)
            self._watcher.changed.remove(name)
        self._cursors = {name: cursor for name, cursor in self._cursors.items() if cursor.size > cursor.read}
        return list(self._cursors.values())

    def _forget(self, segment: str) -> None:
        """An open run that has been scored stays, so that it is counted even with none of its spans left."""
        touched = "number IN (SELECT trace FROM lines WHERE segment = :name)"
        others = "EXISTS (SELECT 1 FROM lines WHERE trace = number AND segment != :name)"
        listed = "EXISTS (SELECT 1 FROM runs WHERE trace = number AND status IN ('running', 'waiting'))"
        named = {"name": segment}
        with self._index.transaction() as db:
            [expired] = db.execute(f"SELECT count(closes) FROM traces WHERE {touched}", named).fetchone()
            db.execute(
                f"DELETE FROM traces WHERE {touched} AND (closes IS NULL OR NOT ({others} OR {listed}))",
                named,
            )
            db.execute("DELETE FROM segments WHERE name = :name", named)
        if expired:
            self._metrics.problem("expired", "spans left the store before their run was over", expired)

    def _advance(self, cursor: _Cursor) -> None:
        name, live = cursor.path.name, cursor.read >= cursor.history
        try:
            step = _read(cursor)
        except (PermissionError, IsADirectoryError):
            step = _Chunk(cursor.read, unreadable=1)
        if step.end == cursor.read:  # only an unfinished line is left, until the segment grows
            cursor.size = cursor.read
        else:
            amounts: Counter[Series] = Counter()
            with self._index.transaction() as db:
                db.execute("INSERT OR IGNORE INTO segments (name) VALUES (?)", [name])
                db.execute("UPDATE segments SET read = ? WHERE name = ?", [step.end, name])
                for trace_id, lines in step.traces.items():
                    self._index_trace(db, trace_id, name, lines, live, amounts)
                self._index.add(amounts if live else {})
            cursor.read = step.end
        if step.unreadable:
            self._metrics.problem(
                "unreadable", "lines of the store cannot be read", step.unreadable, file=name
            )

    def _index_trace(
        self,
        db: sqlite3.Connection,
        trace_id: str,
        segment: str,
        lines: dict[tuple[int, int], list[SpanIds]],
        live: bool,
        amounts: Counter[Series],
    ) -> None:
        now = self._clock()
        db.execute("INSERT OR IGNORE INTO traces (id, seen) VALUES (?, ?)", [trace_id, now])
        trace = dict(db.execute("SELECT * FROM traces WHERE id = ?", [trace_id]).fetchone())
        number, before = trace["number"], (trace["spans"], trace["cut"])
        for (start, size), spans in lines.items():
            if trace["spans"] >= MAX_RUN_SPANS or trace["bytes"] >= MAX_RUN_BYTES:
                amounts[SPANS, "", "unscored"] += len(spans)
                trace["cut"] = True
                continue
            ids = [(number, span.span_id.lower()) for span in spans]
            fresh = db.executemany("INSERT OR IGNORE INTO spans VALUES (?, ?)", ids).rowcount
            amounts[SPANS, "", "new"] += fresh
            amounts[SPANS, "", "duplicate"] += len(spans) - fresh
            if fresh:
                db.execute("INSERT INTO lines VALUES (?, ?, ?, ?)", [number, segment, start, size])
                trace["spans"] += fresh
                trace["bytes"] += size
                trace["ended"] |= not all((span.parent_span_id or "").strip("0") for span in spans)
        if (trace["spans"], trace["cut"]) == before:  # a resend does not restart the timers
            return
        if trace["cut"] and not before[1]:
            self._metrics.problem("too_large", "a run is too large to score whole", run=trace_id)
        if live:
            trace["heard"] = now
            trace["closes"] = now + self._close_delay(trace["ended"], trace["spans"])
        if trace["looks"] in (None, _LOWEST_PRIORITY):
            due = now + self._rescore_delay(now - trace["seen"])
            trace["looks"] = due if trace["closes"] else _LOWEST_PRIORITY
        db.execute(
            "UPDATE traces SET heard = :heard, closes = :closes, looks = :looks, ended = :ended,"
            " spans = :spans, bytes = :bytes, cut = :cut WHERE number = :number",
            trace,
        )

    def _close_delay(self, ended: bool, spans: int) -> float:
        """A large run waits longer, or a trickle of late spans would occupy the scorer."""
        return min(self._quiet, max(SETTLE_SECONDS, spans / 1000)) if ended else self._quiet

    def _rescore_delay(self, age: float) -> float:
        """Scoring an open run reads all of it, so an older one is scored less often."""
        return min(self._quiet, max(FIRST_LOOK_SECONDS, age))


def _read(cursor: _Cursor) -> _Chunk:
    step = _Chunk(cursor.read)
    stop = min(cursor.read + _STEP_BYTES, cursor.history if cursor.read < cursor.history else cursor.size)
    with cursor.path.open("rb") as file:
        file.seek(cursor.read)
        for _ in range(_STEP_LINES):
            line = file.readline(LONGEST_LINE) if step.end < stop else b""
            if not line.endswith(b"\n") and len(line) < LONGEST_LINE:  # its writer has not finished it
                break
            where = step.end, len(line)
            step.end += len(line)
            try:
                request = _decode(line)
            except (msgspec.DecodeError, ValueError, RecursionError):
                request = Request()
            step.unreadable += request.resource_spans is None and not line.isspace()
            for span in request.spans():
                step.traces.setdefault(span.trace_id.lower(), {}).setdefault(where, []).append(span)
        with suppress(OSError):  # after a power cut, the index must not be ahead of the segment
            os.fsync(file.fileno())
    return step
