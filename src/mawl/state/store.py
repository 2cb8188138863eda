"""The interface of a state store, and what all stores share: deadlines, and writes that cannot wait."""

from __future__ import annotations

import atexit
import contextvars
import os
import threading
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import NamedTuple, TypeVar
from weakref import WeakSet

from mawl._internal import clock, diagnostics
from mawl._internal.background import start_thread
from mawl._internal.event_loop import on_event_loop
from mawl._internal.locks import Lock
from mawl.state.transactions import DamagedRecord, StateError, Transaction

T = TypeVar("T")
TIMEOUT = 3.0  # seconds that a call waits for the store before it is refused
_RETRY_SECONDS = 0.5

_queued_deadline: contextvars.ContextVar[float] = contextvars.ContextVar("mawl.deadline", default=0.0)
_stores: WeakSet[StateStore] = WeakSet()


class _Write(NamedTuple):
    change: Callable[[Transaction], object]
    restricts: bool
    tried: Future[None]


class StateStore(ABC):
    """A subclass implements `_transact` and `keys`."""

    shared = True  # with other processes, so that using it may mean waiting
    _threads: ThreadPoolExecutor | None
    _retrying: bool

    def __init__(self, name: str) -> None:
        self.name = name  # where it is, for messages; never with a password
        self._writing = Lock()
        self._after_fork()
        _stores.add(self)

    @abstractmethod
    def _transact(self, change: Callable[[Transaction], T], now: float, deadline: float) -> T:
        """As `transact`. `deadline` is by `time.monotonic`."""

    @abstractmethod
    def keys(self) -> Iterator[str]:
        """Those of all its records, some of which may have expired."""

    def exists(self) -> bool:
        """Whether anything has made it yet. Asking makes nothing. Raises `StateError`."""
        return True

    def erase_deleted(self) -> bool:
        """Leave no copy of a deleted record in its files. Returns False if that must be tried again."""
        return True

    def now(self) -> float:
        """The time by which records expire."""
        return clock.now()

    def close(self) -> None:
        """Make the waiting writes if it can, and let go of connections until they are next needed."""
        if not self.flush():
            diagnostics.logger().warning(
                "mawl could not write state", store=self.name, lost=len(self._waiting)
            )
            self._waiting.clear()

    def transact(self, change: Callable[[Transaction], T]) -> T:
        """Call `change`, and commit what it does as one atomic step. Raises `StateError`.

        It may be called again, on newer records, if another writer came first. Only the last call counts.
        """
        deadline = _queued_deadline.get() or time.monotonic() + TIMEOUT
        try:
            if self._waiting:
                self._write_waiting(deadline)
            return self._transact(change, self.now(), deadline)
        except StateError as error:
            diagnostics.warn_once(f"mawl's state store cannot be used: {error}", store=self.name)
            raise

    def write(self, change: Callable[[Transaction], object], *, restricts: bool) -> Future[None]:
        """Commit a change about a call that has run. It never raises, and never blocks an event loop.

        This process's later transactions see it. One that `restricts` is tried until it is made, and no
        transaction passes it. Any other is tried once, since making it twice would give too much back.
        """
        write = _Write(change, restricts, Future())
        self._waiting.append(write)
        if self._retrying:
            write.tried.set_result(None)
        elif self.shared and on_event_loop():
            self.in_thread(self._write_or_retry)
        else:
            self._write_or_retry()
        return write.tried

    def flush(self) -> bool:
        """Returns whether all writes have been made."""
        with suppress(StateError):
            self._write_waiting(time.monotonic() + TIMEOUT)
        return not self._waiting

    def in_thread(self, work: Callable[[], T]) -> Future[T]:
        """Use the store from a thread of its own, in this context. Time in the queue counts as waiting."""
        context = contextvars.copy_context()
        context.run(_queued_deadline.set, time.monotonic() + TIMEOUT)
        # Not the loop's own executor, which a store that hangs would take from the app.
        threads = self._threads = self._threads or ThreadPoolExecutor(8, "mawl-state")
        return contextvars.Context().run(lambda: threads.submit(context.run, work))

    def _write_waiting(self, deadline: float) -> None:
        lock = self._writing.current()
        acquire(lock, deadline)
        try:
            for _ in range(len(self._waiting)):
                write = self._waiting[0]
                try:
                    self._transact(write.change, self.now(), deadline)
                except DamagedRecord:
                    pass  # calls that need this record are refused in any case
                except StateError:
                    if not write.restricts:
                        self._finish(self._waiting.popleft())
                    raise
                except Exception as error:
                    diagnostics.report("writing state", error)
                self._finish(self._waiting.popleft())
        finally:
            lock.release()

    def _write_or_retry(self) -> None:
        try:
            self._write_waiting(_queued_deadline.get() or time.monotonic() + TIMEOUT)
        except StateError as error:
            diagnostics.warn_once(f"mawl's state store cannot be used: {error}", store=self.name)
            if not self._retrying:
                self._retrying = True
                start_thread(self._retry, "mawl-state-retry")
            for write in tuple(self._waiting):
                self._finish(write)

    def _retry(self) -> None:
        while self._waiting:
            time.sleep(_RETRY_SECONDS)
            self.flush()
        self._retrying = False
        self._write_or_retry()  # one may have come since the last look

    @staticmethod
    def _finish(write: _Write) -> None:
        with suppress(Exception):  # it has been said before
            write.tried.set_result(None)

    def _after_fork(self) -> None:
        """The parent's writes are the parent's to make, and its threads are gone."""
        self._waiting: deque[_Write] = deque()
        self._threads = None
        self._retrying = False


def acquire(lock: threading.RLock | threading.Semaphore, deadline: float) -> None:
    if (left := deadline - time.monotonic()) <= 0 or not lock.acquire(timeout=left):
        raise StateError(f"it was locked or busy for {TIMEOUT:g} seconds")


def _for_each_store(act: Callable[[StateStore], object]) -> None:
    for store in list(_stores):
        act(store)


atexit.register(_for_each_store, lambda store: store.close())
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: _for_each_store(lambda store: store._after_fork()))
