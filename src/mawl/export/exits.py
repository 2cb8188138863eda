"""Saves spans on normal exit, `os._exit` and SIGTERM, and when an event loop stops."""

from __future__ import annotations

import asyncio
import atexit
import functools
import os
import signal
from collections.abc import Callable
from typing import Any

from mawl import store
from mawl._internal.diagnostics import contained
from mawl.export.patches import Patches
from mawl.export.sigterm import Sigterm

EXIT_SECONDS = 1.5  # the longest wait for an endpoint; with storing the rest, exit stays under 3 s
_STOPS = (signal.SIGINT, signal.SIGTERM)


class Exits:
    """Calls `save` as the interpreter exits."""

    def __init__(self, save: Callable[[], None]) -> None:
        self.exiting = False  # once true, there will be no further call
        self._save: Callable[[], None] | None = save
        self._patches = Patches()
        self._watching = False
        self._sigterm = Sigterm(self._run)

    def watch(self) -> None:
        atexit.register(self._at_exit)
        self._patches.wrap(asyncio.BaseEventLoop, "run_forever", _writing_afterwards)

    def watch_abrupt_ones(self) -> None:
        """Also call it on SIGTERM, and when the process ends itself by `os._exit` or by a signal."""
        if not self._watching:
            self._watching = True
            self._patches.wrap(os, "_exit", self._saving_first)
            self._patches.wrap(os, "kill", self._saving_if_fatal)
            self._patches.wrap(signal, "raise_signal", self._saving_if_fatal)
        if self._save:
            self._sigterm.install()

    def remove(self) -> None:
        self._save = None
        self._patches.undo()
        atexit.unregister(self._at_exit)
        self._sigterm.remove()

    def _run(self) -> None:
        if self._save:
            with contained("saving spans on exit"):
                self._save()

    def _at_exit(self) -> None:
        self.exiting = True
        self._run()

    def _saving_first(self, leave: Callable[[int], None]) -> Callable[[int], None]:
        def _exit(status: int) -> None:
            try:
                self._run()
            finally:
                leave(status)

        _exit.__module__, _exit.__qualname__ = "os", "_exit"  # so that it still pickles
        return _exit

    def _saving_if_fatal(self, send: Callable[..., None]) -> Callable[..., None]:
        """A server that has drained its requests puts back the default handler and repeats the signal."""

        @functools.wraps(send)
        def sending(*args: Any) -> None:
            is_own = args[:-1] in ((), (os.getpid(),))
            if is_own and args and args[-1] in _STOPS and signal.getsignal(args[-1]) == signal.SIG_DFL:
                self._run()
            send(*args)

        sending.__module__ = "os" if send.__name__ == "kill" else "signal"  # so that it still pickles
        return sending


def _writing_afterwards(run_forever: Callable[[Any], None]) -> Callable[[Any], None]:
    """The code after `asyncio.run` finds the run's spans in their file."""

    @functools.wraps(run_forever)
    def run(loop: Any) -> None:
        try:
            run_forever(loop)
        finally:
            store.wait_for_writers()

    return run
