"""Where state is kept: what `state_url` says, and the store that it opens."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import Literal, TypeVar
from urllib.parse import urlsplit

from mawl._internal import diagnostics
from mawl._internal.locks import Lock
from mawl.errors import MawlError
from mawl.state.memory import MemoryStore
from mawl.state.store import StateStore
from mawl.state.transactions import StateError, Transaction
from mawl.store import TraceStore

T = TypeVar("T")
_LOCAL_FILE = Path("state", "state.db")
_FORMS = "memory, sqlite:///PATH, redis://HOST:PORT/DB or rediss://HOST:PORT/DB"


@dataclass(frozen=True)
class Address:
    kind: Literal["local", "sqlite", "redis", "memory"]
    place: str = field(repr=False)  # the local store's folder, a file, or a URL that may hold a password

    @classmethod
    def parse(cls, url: str, source: str = "state_url") -> Address:
        """No message quotes the URL, since a mistyped one may have its password anywhere."""
        url = url.strip()
        scheme, _, rest = url.partition("://")
        if url == "memory":
            return cls("memory", "")
        if scheme.lower() == "sqlite":
            if not rest.startswith("/") or rest[1:] in ("", ":memory:") or "?" in rest:
                forms = "sqlite:///state.db, or with four slashes for an absolute path; or memory"
                raise MawlError(f"{source} must name a SQLite file, with no options: write {forms}.")
            return cls("sqlite", str(Path(os.path.expanduser(rest[1:])).absolute()))  # noqa: PTH111 - never raises
        if scheme.lower() not in ("redis", "rediss") or not rest:
            raise MawlError(f"{source} must be {_FORMS}.")
        try:
            parts = urlsplit(url)
            usable = parts.hostname and parts.port != 0 and re.fullmatch("/?[0-9]*", parts.path)
        except ValueError:
            usable = False
        if not usable or url.count("@") != parts.netloc.count("@") or re.search(r"[\s#]", url):
            raise MawlError(
                f"{source} is not a Redis URL. Write redis://USER:PASSWORD@HOST:PORT/DB, where PORT and DB "
                "are numbers, and percent-encode any of / ? # @ or a space in the password."
            )
        if "decode_responses" in parts.query:
            raise MawlError(f"{source} must not have decode_responses, since mawl stores bytes. Remove it.")
        return cls("redis", f"{scheme.lower()}://{rest}")

    @classmethod
    def default(cls) -> Address:
        if url := os.environ.get("MAWL_STATE_URL", "").strip():
            return cls.parse(url, "MAWL_STATE_URL")
        return cls("local", str(TraceStore.default().root))

    @classmethod
    def private(cls) -> Address:
        """A store in memory that nothing else uses, for replay, tests and labs."""
        return cls("memory", os.urandom(8).hex())

    @property
    def file(self) -> Path | None:
        if self.kind == "local":
            return self.place / _LOCAL_FILE
        return Path(self.place) if self.kind == "sqlite" else None

    def open(self) -> StateStore:
        """Raises `MawlError` if the store could never be used. No server is asked anything yet."""
        if self.kind == "memory":
            return MemoryStore()
        if self.kind == "redis":
            return self._open_redis()
        if self.kind == "local":
            return LocalStore(self.place)
        if Path(self.place).is_dir():
            raise MawlError(f"The state store {self.place} is a folder. Name a file in it, such as state.db.")
        try:
            return _open_sqlite(Path(self.place))
        except OSError as error:
            raise MawlError(
                f"The state store {self.place} cannot be created ({error.strerror}). Its folder must exist "
                "and be writable. An absolute path comes after four slashes: sqlite:////var/lib/app/state.db."
            ) from None

    def reopen(self) -> StateStore:
        """As `open`, for a store that has been opened before. A file that has gone is not made again."""
        if self.kind == "sqlite":
            from mawl.state.sqlite import SqliteStore

            return SqliteStore(Path(self.place))
        return self.open()

    def _open_redis(self) -> StateStore:
        try:
            from mawl.state.redis import RedisStore
        except ImportError:
            raise MawlError("State in Redis needs redis-py: install mawl with its [redis] extra.") from None
        parts = urlsplit(self.place)
        try:
            return RedisStore(self.place, f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}")
        except Exception:
            raise MawlError("The Redis URL has an option after its ? that redis-py does not take.") from None


class LocalStore(StateStore):
    """The default: SQLite in the local store, made when it is first needed."""

    def __init__(self, root: str) -> None:
        super().__init__(str(root / _LOCAL_FILE))
        self._root = root
        self._store: StateStore | None = None
        self._opening = Lock()
        # A child that is forked while one of mawl's threads imports this would wait for that import forever.
        with suppress(ImportError):  # a Python without sqlite3 can still enforce what needs no store
            import_module("mawl.state.sqlite")

    def require(self) -> None:
        """For a policy whose totals would mean nothing in one process's memory."""
        if not self._opened().shared:
            raise MawlError(f"The policy uses `per`, so it needs a state store, and {self._problem}")

    def exists(self) -> bool:
        try:
            return self._store.shared if self._store else (self._root / _LOCAL_FILE).exists()
        except OSError as error:
            raise StateError(f"its file cannot be opened: {error.strerror}") from error

    def erase_deleted(self) -> bool:
        return self._store is None or self._store.erase_deleted()

    def keys(self) -> Iterator[str]:
        return self._opened().keys()

    def close(self) -> None:
        super().close()
        if self._store:
            self._store.close()

    def _transact(self, change: Callable[[Transaction], T], now: float, deadline: float) -> T:
        store = self._store or self._opened()
        if not store.shared:
            diagnostics.warn_once(f"mawl keeps state in this process's memory, since {self._problem}")
        return store._transact(change, now, deadline)

    def _opened(self) -> StateStore:
        with self._opening.current():
            if self._store is None:
                file = self._root / _LOCAL_FILE
                try:
                    if not os.path.lexists(file):
                        TraceStore(self._root).folder(_LOCAL_FILE.parent.name)
                    self._store = _open_sqlite(file)
                except MawlError as error:
                    raise StateError("the local store has a format that this mawl does not know") from error
                except OSError as error:
                    remedy = "Set MAWL_STORE to a writable folder, or state_url to a Redis or SQLite URL."
                    self._problem = f"{file} cannot be created ({error.strerror}). {remedy}"
                    self._store, self.shared = MemoryStore(), False
            return self._store


def _open_sqlite(file: Path) -> StateStore:
    from mawl.state.sqlite import SqliteStore

    store = SqliteStore(file)
    store.create()
    return store
