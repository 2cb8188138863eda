"""The server's index of the store: where each trace's spans are, when to score it, and what was counted.

It is all in SQLite, so memory does not grow with it, and a counter moves in the same transaction as the note
that its run was counted.
"""

from __future__ import annotations

import sqlite3
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from mawl.errors import MawlError
from mawl.store import TraceStore

VERSION = 3

Series = tuple[str, str, str]  # a metric, a service, and the value of the metric's other label

_SCHEMA = """
CREATE TABLE settings (fingerprint TEXT NOT NULL);
INSERT INTO settings VALUES ('');
CREATE TABLE totals (metric, service, label, value, PRIMARY KEY (metric, service, label)) WITHOUT ROWID;
CREATE TABLE segments (
    name TEXT PRIMARY KEY,
    read INTEGER NOT NULL DEFAULT 0,
    history INTEGER NOT NULL DEFAULT 0  -- bytes that were there before the index, which move no counter
) WITHOUT ROWID;
CREATE TABLE traces (
    number INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    seen REAL NOT NULL,  -- first; this and the other times are by the server's clock
    closes REAL,  -- when to decide whether it is over; NULL once it is
    looks REAL,  -- when to score it before that
    ended INTEGER NOT NULL DEFAULT 0,  -- its root span has come
    spans INTEGER NOT NULL DEFAULT 0,
    bytes INTEGER NOT NULL DEFAULT 0,
    cut INTEGER NOT NULL DEFAULT 0,  -- it grew too large, and its later spans are left out
    counted BLOB
);
CREATE INDEX closing ON traces (closes) WHERE closes IS NOT NULL;
CREATE INDEX looking ON traces (looks) WHERE looks IS NOT NULL;
CREATE TABLE spans (
    trace INTEGER REFERENCES traces ON DELETE CASCADE, id TEXT, PRIMARY KEY (trace, id)
) WITHOUT ROWID;
CREATE TABLE lines (
    trace INTEGER REFERENCES traces ON DELETE CASCADE,
    segment TEXT REFERENCES segments ON DELETE CASCADE,
    start INTEGER,
    size INTEGER NOT NULL,
    PRIMARY KEY (trace, segment, start)
) WITHOUT ROWID;
CREATE INDEX by_segment ON lines (segment);
CREATE TABLE runs (
    trace INTEGER PRIMARY KEY REFERENCES traces ON DELETE CASCADE,
    start REAL, service TEXT, status TEXT, score REAL, severity INTEGER, rules TEXT, words TEXT, listed BLOB
);
CREATE INDEX by_start ON runs (start);
"""
_CHANGES = ("INSERT", "new"), ("DELETE", "old")
_NOTE_CHANGE = """
CREATE TRIGGER after_{event} AFTER {event} ON runs BEGIN
    UPDATE blocks SET changes = changes + 1 WHERE id = (
        SELECT id FROM blocks WHERE (start, trace) <= ({run}.start, {run}.trace)
        ORDER BY start DESC, trace DESC LIMIT 1
    );
END;
"""
# The statements that lead from each version to the next.
_MIGRATIONS = {
    1: """
    ALTER TABLE traces ADD heard REAL;  -- when its latest span came
    ALTER TABLE runs ADD faults BLOB;  -- for the list of problems; NULL if it has none
    UPDATE settings SET fingerprint = '';  -- so that every run is scored again
    """,
    2: """
    ALTER TABLE runs RENAME TO old_runs;
    CREATE TABLE runs (
        trace INTEGER PRIMARY KEY REFERENCES traces ON DELETE CASCADE,
        start INTEGER NOT NULL,  -- in nanoseconds
        status TEXT NOT NULL,
        listed BLOB NOT NULL,
        terms BLOB,  -- what it is found by, beyond what is in `listed`
        faults BLOB
    );
    INSERT INTO runs SELECT
        trace, json_extract(CAST(listed AS TEXT), '$.start_unix_nano'), status, listed, NULL, faults
    FROM old_runs;
    DROP TABLE old_runs;
    CREATE INDEX by_start ON runs (start);
    UPDATE settings SET fingerprint = '';

    -- `catalog.py` makes these from `runs`. A block has the runs from its own start and trace to the next's.
    CREATE TABLE blocks (
        id INTEGER PRIMARY KEY AUTOINCREMENT,  -- never used twice, so that a copy in memory stays true
        start INTEGER NOT NULL,
        trace INTEGER NOT NULL,
        size INTEGER NOT NULL DEFAULT 0,
        changes INTEGER NOT NULL DEFAULT 0,  -- to its runs, since it was made
        UNIQUE (start, trace)
    );
    CREATE TABLE block_runs (block INTEGER PRIMARY KEY REFERENCES blocks ON DELETE CASCADE, runs BLOB);
    CREATE TABLE bitmaps (
        block INTEGER REFERENCES blocks ON DELETE CASCADE, term TEXT, planes BLOB, PRIMARY KEY (block, term)
    ) WITHOUT ROWID;
    INSERT INTO blocks (start, trace, changes) SELECT -1, 0, count(*) + 1 FROM runs;
    """
    + "".join(_NOTE_CHANGE.format(event=event, run=run) for event, run in _CHANGES),
}


class Index:
    """Opening it claims the store, until it is closed or the process dies."""

    def __init__(self, store: TraceStore) -> None:
        self._lock = threading.RLock()
        try:
            path = store.folder("serve") / "index.sqlite"
            self._db = sqlite3.connect(path, timeout=0, isolation_level=None, check_same_thread=False)
        except (OSError, sqlite3.Error) as error:
            cause = getattr(error, "strerror", None) or error
            raise MawlError(f"cannot write to the store {store.root}: {cause}") from None
        try:
            version = self._prepare(store)
        except sqlite3.Error as error:
            self._db.close()
            if error.sqlite_errorname == "SQLITE_BUSY":
                raise MawlError(f"another server is using {store.root}; give this one a --store") from None
            damaged = error.sqlite_errorname in ("SQLITE_NOTADB", "SQLITE_CORRUPT")
            again = f"Delete {path.parent}, which holds no spans and is made again"
            remedy = again if damaged else "Is the disk full, or read-only?"
            raise MawlError(f"cannot use {path}: {error}. {remedy}") from None
        if version != VERSION:
            self._db.close()
            raise MawlError(
                f"a newer mawl made {path}: upgrade, or delete {path.parent}, which holds no spans"
            )

    def _prepare(self, store: TraceStore) -> int:
        db = self._db
        db.row_factory = sqlite3.Row
        for setting in (
            "locking_mode = EXCLUSIVE",
            "journal_mode = WAL",
            "synchronous = FULL",  # a counter that fell back after a power cut would look like a reset
            "foreign_keys = ON",
        ):
            db.execute(f"PRAGMA {setting}")
        version = int(db.execute("PRAGMA user_version").fetchone()[0])
        if version >= VERSION:
            return version
        steps = [_MIGRATIONS[old] if old else _SCHEMA for old in range(version, VERSION)]
        db.executescript(f"BEGIN; {''.join(steps)} PRAGMA user_version = {VERSION};")
        if not version:
            sizes = [(segment.name, size) for segment, size in store.sizes().items()]
            db.executemany("INSERT INTO segments (name, history) VALUES (?, ?)", sizes)
        db.commit()
        return VERSION

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        with self._lock, self._db:
            self._db.execute("BEGIN")
            yield self._db

    def rows(self, query: str, *values: object) -> list[Any]:
        with self._lock:
            return self._db.execute(query, values).fetchall()

    def add(self, amounts: Mapping[Series, float]) -> None:
        """Move counters, within a transaction."""
        self._db.executemany(
            "INSERT INTO totals VALUES (?, ?, ?, ?)"
            " ON CONFLICT (metric, service, label) DO UPDATE SET value = value + excluded.value",
            [(*series, amount) for series, amount in amounts.items() if amount],
        )

    def totals(self) -> dict[Series, float]:
        return {(row[0], row[1], row[2]): row[3] for row in self.rows("SELECT * FROM totals")}

    def close(self) -> None:
        with self._lock:
            self._db.close()
