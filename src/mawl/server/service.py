"""Runs the follower and the scorer on a background thread."""

from __future__ import annotations

import hashlib
import math
import sqlite3
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from mawl._internal.clock import now
from mawl._internal.poller import Poller
from mawl.errors import MawlError
from mawl.evaluation import Evaluator
from mawl.server.catalog import Catalog
from mawl.server.follower import Follower
from mawl.server.held_calls import POLL_SECONDS, HeldCalls
from mawl.server.index import Index
from mawl.server.journal import Journal
from mawl.server.metrics import Metrics
from mawl.server.runs import Runs
from mawl.server.scorer import Scorer
from mawl.state import Address
from mawl.store import TraceStore

_STEP_SECONDS = 0.1  # at least, so that a trickle of requests is taken in few transactions
_IDLE_SECONDS = 0.25
_CATCH_UP_SECONDS = 30  # so that a page has little to do first, even on a server that is never idle


class Service:
    """`settings` stands for all that decides a score: when it changes, the stored runs are scored again."""

    def __init__(
        self,
        store: TraceStore,
        evaluator: Evaluator,
        *,
        idle: float,
        state: Address,
        services: Iterable[str] = (),
        settings: str = "",
        clock: Callable[[], float] = now,
    ) -> None:
        self.evaluator, self.rules = evaluator, evaluator.rules
        self.held = HeldCalls(state, idle, clock)
        self._index = index = Index(store)
        self.journal = Journal(store)
        self.runs = Runs(store, index)
        self.catalog = Catalog(index)
        self.metrics = Metrics(index, self.rules, services, self.held)
        self.metrics.backlog = self.backlog
        self._follower = Follower(store, index, self.metrics, idle, clock)
        self._scorer = Scorer(evaluator, self.runs, index, self.metrics, idle, clock, self.held.last_held)
        self._taken = 0  # of the bytes that the journal has written; less than 0 while older ones are unread
        # A run is over only if nothing for it waits unread, so silence is judged as of `_read_until`.
        self._marks: deque[tuple[int, float]] = deque(maxlen=1000)  # bytes written, and by when
        self._clock, self._read_until = clock, -math.inf
        self._catches_up = clock() + _CATCH_UP_SECONDS
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._work, name="mawl-scorer", daemon=True)
        try:
            self._follower.resume(hashlib.sha256(settings.encode()).hexdigest())
        except sqlite3.Error as error:
            raise MawlError(f"cannot write to the store {store.root}: {error}") from None

    def backlog(self) -> int:
        return max(0, self.journal.written - self._taken)

    def is_working(self) -> bool:
        return self._thread.is_alive()

    def step(self) -> bool:
        """Do a little of the most urgent work. False if there was none.

        Nothing is read while runs are overdue, so a scorer that falls behind shows in the backlog.
        """
        moment, written = self._clock(), self.journal.written
        read = self._follower.step()
        self._taken = written - self._follower.unread
        self._marks.append((written, moment))
        while self._marks and self._marks[0][0] <= self._taken:
            self._read_until = self._marks.popleft()[1]
        closed = False
        while not self._stop.is_set() and self._scorer.score_finished(self._read_until):
            closed = True
        looked = not self._follower.unread and self._scorer.score_open()
        is_busy = read or closed or looked
        if not is_busy or moment >= self._catches_up:
            self._catches_up = moment + _CATCH_UP_SECONDS
            self.catalog.catch_up()
        return is_busy

    @contextmanager
    def working(self) -> Iterator[None]:
        self._thread.start()
        poller = Poller(
            "held calls", POLL_SECONDS, self.held.poll
        )  # a store that hangs must not stop scoring
        poller.wake()
        try:
            yield
        finally:
            poller.close()
            self._stop.set()  # what is left is in the store, for the next start
            self._thread.join()

    def close(self) -> None:
        self._index.close()
        self.held.store.close()

    def _work(self) -> None:
        while not self._stop.is_set():
            started = time.monotonic()
            try:
                busy = self.step()
            except Exception as error:  # a scorer that stopped would silence every alert
                self.metrics.problem("store", "cannot use the store, and will try again", cause=repr(error))
                busy = False
            self._stop.wait(started + _STEP_SECONDS - time.monotonic() if busy else _IDLE_SECONDS)
