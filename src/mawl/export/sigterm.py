"""A SIGTERM handler that leaves the outcome of the signal as it was.

The default action always runs. A Python handler never does if the signal arrives during a fork,
or just before a call that blocks for ever. A process pool sends
SIGTERM at exactly those moments and then joins its workers, so both gaps are closed here.
"""

from __future__ import annotations

import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from signal import SIG_DFL, SIG_IGN, SIGTERM
from types import FrameType
from typing import Any


class Sigterm:
    def __init__(self, save: Callable[[], None]) -> None:
        self._save = save
        self._previous: Any = None
        self._installed = self._handled = False
        self._wakeup: int | None = None

    def install(self) -> None:
        if threading.current_thread() is not threading.main_thread():
            return
        # None is a handler set from C, which could not be called in turn.
        if not self._installed and signal.getsignal(SIGTERM) not in (None, SIG_IGN):
            self._previous, self._installed = signal.signal(SIGTERM, self), True
        if self.replaces_the_default and self._wakeup is None and _in_a_worker():
            self._repeat_until_handled()

    def remove(self) -> None:
        with suppress(ValueError):  # off the main thread; it stays, and has nothing to save
            if self._in_place:
                signal.signal(SIGTERM, self._previous)
                self._installed = False
            if self._wakeup is not None:
                if (current := signal.set_wakeup_fd(-1)) != self._wakeup:
                    signal.set_wakeup_fd(current)
                os.close(self._wakeup)
                self._wakeup = None

    @property
    def replaces_the_default(self) -> bool:
        return self._previous == SIG_DFL and self._in_place

    @property
    def _in_place(self) -> bool:
        return signal.getsignal(SIGTERM) is self

    def __call__(self, number: int, frame: FrameType | None) -> None:
        self._handled = True
        self._save()
        if callable(self._previous):
            self._previous(number, frame)
        elif self.replaces_the_default:  # else a later handler called this one, and is in charge
            signal.signal(SIGTERM, SIG_DFL)
            os.kill(os.getpid(), SIGTERM)

    def _repeat_until_handled(self) -> None:
        """Repeat the signal until the main thread notices it."""
        arrivals, wakeup = os.pipe()
        os.set_blocking(wakeup, False)
        if (taken := signal.set_wakeup_fd(wakeup)) != -1:  # an event loop, which misses nothing
            signal.set_wakeup_fd(taken)
            os.close(arrivals)
            os.close(wakeup)
            return
        self._wakeup, main = wakeup, threading.get_ident()

        def repeat() -> None:
            while numbers := os.read(arrivals, 64):
                if SIGTERM in numbers:
                    time.sleep(0.1)
                    if self.replaces_the_default and not self._handled:
                        signal.pthread_kill(main, SIGTERM)
            os.close(arrivals)

        threading.Thread(target=repeat, name="mawl-sigterm", daemon=True).start()


def _in_a_worker() -> bool:
    multiprocessing = sys.modules.get("multiprocessing")
    return os.name == "posix" and multiprocessing is not None and multiprocessing.parent_process() is not None


_forking = threading.local()


def _before_fork() -> None:
    handler = signal.getsignal(SIGTERM)
    if isinstance(handler, Sigterm) and handler.replaces_the_default:
        _forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, [SIGTERM])


def _after_fork() -> None:
    if (mask := vars(_forking).pop("mask", None)) is not None:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _in_child() -> None:
    """A child has nothing to save until its first span, which installs the handler again."""
    if isinstance(handler := signal.getsignal(SIGTERM), Sigterm):
        handler.remove()
    _after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_in_child)
