"""A thread that does one job again and again, in whichever process needs it."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from weakref import WeakSet

from mawl._internal.background import start_thread
from mawl._internal.diagnostics import contained
from mawl._internal.locks import Lock

FRESH_SECONDS = 2.0  # how long the result of a poll may be relied on
_PATIENCE = 1.0  # how long a caller waits for a poll
_HUNG_SECONDS = 10.0  # after a poll that took longer than that, nobody waits for this long

_pollers: WeakSet[Poller] = WeakSet()


class Poller:
    """It starts when it is first woken, and again in a forked child."""

    def __init__(self, name: str, seconds: float, poll: Callable[[], None]) -> None:
        self._name, self._seconds, self._poll = name, seconds, poll
        self._lock = Lock()
        self._closed = False
        self._reset()
        _pollers.add(self)

    def _reset(self) -> None:
        # By the wall clock, which runs on while a serverless handler is frozen.
        self.fresh_until = 0.0
        self._woken: threading.Event | None = None
        self._next: Future[None] | None = None

    def wake(self) -> Future[None]:
        """Poll now. The result is done when a poll that began after this call has ended."""
        with self._lock.current():
            polled = self._next = self._next or Future()
            if self._woken is None:  # made late, since gevent patches `threading` once a worker is forked
                self._woken = threading.Event()
                start_thread(self._run, f"mawl-{self._name}")
            self._woken.set()
            return polled

    def catch_up(self) -> None:
        """Wait a moment for a poll."""
        if not wait([self.wake()], _PATIENCE).done:
            self.fresh_until = time.time() + _HUNG_SECONDS

    def close(self) -> None:
        self._closed, self.fresh_until = True, float("inf")
        if self._woken:
            self._woken.set()

    def _run(self) -> None:
        woken = self._woken
        while woken and woken is self._woken and not self._closed:
            with self._lock.current():
                polled, self._next = self._next, None
                woken.clear()
            began = time.time()
            with contained(f"looking for {self._name}"):
                self._poll()
            now = time.time()
            self.fresh_until = began + FRESH_SECONDS if now - began < _PATIENCE else now + _HUNG_SECONDS
            if polled:
                polled.set_result(None)
            woken.wait(0 if self._closed else self._seconds)


def _after_fork() -> None:
    for poller in list(_pollers):
        if not poller._closed:
            poller._reset()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
