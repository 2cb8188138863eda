"""State in a SQLite file, which all the processes of one machine share."""

from __future__ import annotations

import os
import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import TypeVar
from urllib.parse import quote
from weakref import WeakSet

from mawl._internal.locks import Lock
from mawl.state.store import TIMEOUT, StateStore, acquire
from mawl.state.transactions import FORMAT_VERSION, StateError, Transaction

T = TypeVar("T")
APPLICATION_ID = int.from_bytes(b"mawl")
_SCHEMA = f"""
PRAGMA application_id = {APPLICATION_ID};
PRAGMA user_version = {FORMAT_VERSION};
CREATE TABLE secret (value BLOB NOT NULL);
INSERT INTO secret VALUES (randomblob(32));
CREATE TABLE state (key TEXT PRIMARY KEY, expires REAL NOT NULL, value BLOB NOT NULL) WITHOUT ROWID;
PRAGMA journal_mode = WAL;
"""
# Keys are digests, so the rows after a random one are a fair sample. An index would cost each write a page.
_SWEEP = """
DELETE FROM state WHERE expires <= ? AND key IN (SELECT key FROM state WHERE key >= ? ORDER BY key LIMIT 64)
"""
_SWEEP_ONE_IN = 16

_open: WeakSet[SqliteStore] = WeakSet()


class SqliteStore(StateStore):
    def __init__(self, path: Path) -> None:
        super().__init__(str(path))
        self._path = path
        self._lock = Lock()
        self._connection: sqlite3.Connection | None = None
        self._secret, self._inode = b"", 0
        _open.add(self)

    def create(self) -> None:
        """Make the file if there is none. It appears whole, so one without tables is known to be damaged."""
        if self._path.exists():
            return
        draft = self._path.with_name(f"{self._path.name}.{os.urandom(4).hex()}.tmp")
        draft.touch(mode=0o600)
        try:
            with closing(sqlite3.connect(draft)) as connection:
                connection.executescript(_SCHEMA)
            with suppress(FileExistsError):  # another process came first
                os.link(draft, self._path)
        except sqlite3.Error as error:
            raise OSError(0, str(error)) from error
        finally:
            draft.unlink()

    def keys(self) -> Iterator[str]:
        def page(_: Transaction) -> list[str]:
            query = "SELECT key FROM state WHERE key > ? ORDER BY key LIMIT 1000"
            return [key for (key,) in self._connect().execute(query, found[-1:] or [""])]

        found: list[str] = []
        while found := self.transact(page):
            yield from found

    def erase_deleted(self) -> bool:
        with self._lock.current(), suppress(sqlite3.Error, OSError, StateError):
            return not self._connect().execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]
        return False

    def close(self) -> None:
        super().close()
        with self._lock.current():
            self._disconnect()

    def _transact(self, change: Callable[[Transaction], T], now: float, deadline: float) -> T:
        lock, begin = self._lock.current(), "BEGIN"
        while True:
            acquire(lock, deadline)
            try:
                return self._attempt(begin, change, now)
            except sqlite3.Error as error:
                if getattr(error, "sqlite_errorcode", 0) & 0xFF not in (
                    sqlite3.SQLITE_BUSY,
                    sqlite3.SQLITE_PROTOCOL,
                ):
                    self._disconnect()
                    raise StateError(str(error)) from error
            except OSError as error:
                self._disconnect()
                raise StateError(f"its file cannot be opened: {error.strerror}") from error
            finally:
                lock.release()
            # SQLite's own wait blocks gevent, and backs off until newcomers starve those who came first.
            waited = TIMEOUT - (deadline - time.monotonic())
            time.sleep(os.urandom(1)[0] / 255 * (0.004 if waited < 0.25 else 0.001))
            begin = "BEGIN IMMEDIATE"

    def _attempt(self, begin: str, change: Callable[[Transaction], T], now: float) -> T:
        """A first attempt takes the write lock only if it comes to write, so reads wait for nobody."""
        connection = self._connect()
        connection.execute(begin)
        try:
            transaction = Transaction(self._secret, self._fetch, now)
            result = change(transaction)
            if writes := transaction.writes():
                for key, (value, expires) in writes.items():
                    if expires > now:
                        connection.execute("REPLACE INTO state VALUES (?, ?, ?)", (key, expires, value))
                    else:
                        connection.execute("DELETE FROM state WHERE key = ?", (key,))
                if (chance := os.urandom(5))[0] % _SWEEP_ONE_IN < len(writes):
                    connection.execute(_SWEEP, (now, chance[2:].hex() if chance[1] >= 16 else ""))
            connection.execute("COMMIT")
            return result
        finally:
            if connection.in_transaction:
                connection.execute("ROLLBACK")

    def _fetch(self, key: str) -> bytes | None:
        assert self._connection
        row = self._connection.execute("SELECT value FROM state WHERE key = ?", (key,)).fetchone()
        return row[0] if row else None

    def _connect(self) -> sqlite3.Connection:
        inode = self._path.stat().st_ino  # an open connection would go on writing to a file that was deleted
        if self._connection is None or inode != self._inode:
            self._disconnect()
            uri = (
                f"file:{quote(self._path.as_posix())}?mode=rw"  # Temporal's sandbox forbids `as_uri` on 3.14
            )
            connection = self._connection = sqlite3.connect(
                uri, timeout=0, isolation_level=None, check_same_thread=False, uri=True
            )
            try:
                self._check(connection)
            except BaseException:
                self._disconnect()
                raise
            self._inode = inode
        return self._connection

    def _check(self, connection: sqlite3.Connection) -> None:
        if connection.execute("PRAGMA application_id").fetchone()[0] != APPLICATION_ID:
            raise StateError(
                "its file is empty or is not mawl's; restore it, or delete it to start from nothing"
            )
        if (version := connection.execute("PRAGMA user_version").fetchone()[0]) != FORMAT_VERSION:
            raise StateError(f"it has format {version}, and this mawl knows {FORMAT_VERSION}; upgrade mawl")
        [secret] = connection.execute("SELECT value FROM secret").fetchone()
        if self._secret not in (b"", secret):
            raise StateError(
                "its file has been replaced by another; restore it, or restart to accept the loss"
            )
        self._secret = secret
        connection.execute("PRAGMA secure_delete = ON")  # a held call's arguments are content
        connection.execute("PRAGMA synchronous = FULL")  # money that was paid must outlast a power cut too

    def _disconnect(self) -> None:
        if connection := self._connection:
            self._connection = None
            connection.close()


_held: list[Callable[[], None]] = []


def _before_fork() -> None:
    """A child that inherits a connection believes that it holds the parent's file locks, and takes none."""
    for store in list(_open):
        lock = store._lock.current()
        lock.acquire()
        _held.append(lock.release)
        store._disconnect()


def _after_fork_in_parent() -> None:
    while _held:
        _held.pop()()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_after_fork_in_parent, after_in_child=_held.clear
    )
