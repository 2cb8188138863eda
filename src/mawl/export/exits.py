"""A last word before the process ends, however it ends."""

from __future__ import annotations

import atexit
import os
import signal
from collections.abc import Callable
from contextlib import suppress
from types import FrameType
from typing import Any

from mawl.diagnostics import contained
from mawl.export.patches import Patches

EXIT_SECONDS = 2.0  # the longest wait for an endpoint


class Exits:
    """Calls `save` as the interpreter exits."""

    def __init__(self, save: Callable[[], None]) -> None:
        self.exiting = False  # once true, there will be no further call
        self._save: Callable[[], None] | None = save
        self._patches = Patches()
        self._watching = False
        self._previous: Any = None

    def watch(self) -> None:
        atexit.register(self._at_exit)

    def watch_abrupt_ones(self) -> None:
        """Also call it on SIGTERM, and on `os._exit`, which ends multiprocessing's children."""
        if self._watching:
            return
        self._watching = True
        self._patches.wrap(os, "_exit", self._saving_first)
        self._previous = signal.getsignal(signal.SIGTERM)
        # None is a handler set from C, which could not be called in turn.
        if self._previous not in (None, signal.SIG_IGN):
            with suppress(ValueError):  # only the main thread can set one
                signal.signal(signal.SIGTERM, self._on_sigterm)

    def remove(self) -> None:
        self._save = None
        self._patches.undo()
        atexit.unregister(self._at_exit)
        if signal.getsignal(signal.SIGTERM) == self._on_sigterm:
            with suppress(ValueError):
                signal.signal(signal.SIGTERM, self._previous)

    def _run(self) -> None:
        if self._save:
            with contained("saving spans on exit"):
                self._save()

    def _at_exit(self) -> None:
        self.exiting = True
        self._run()

    def _on_sigterm(self, number: int, frame: FrameType | None) -> None:
        self._run()
        if callable(self._previous):
            self._previous(number, frame)
        elif signal.getsignal(number) == self._on_sigterm:  # else a later handler called, and is in charge
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)

    def _saving_first(self, leave: Callable[[int], None]) -> Callable[[int], None]:
        def _exit(status: int) -> None:
            try:
                self._run()
            finally:
                leave(status)

        _exit.__module__, _exit.__qualname__ = "os", "_exit"  # so that it still pickles
        return _exit
