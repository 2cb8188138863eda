"""A lock that a forked child finds free, since the thread that held it is not in the child."""

from __future__ import annotations

import os
import threading

_forks = 0


class Lock:
    """Re-entrant. Take it as `with lock.current():`."""

    __slots__ = ("_by_process",)

    def __init__(self) -> None:
        self._by_process: dict[int, threading.RLock] = {}

    def current(self) -> threading.RLock:
        return self._by_process.get(_forks) or self._by_process.setdefault(_forks, threading.RLock())


def _count_fork() -> None:
    global _forks
    _forks += 1


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_count_fork)
