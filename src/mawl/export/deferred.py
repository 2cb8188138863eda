"""Keeps file access off event loops: a thread writes the spans that end on one."""

from __future__ import annotations

import threading
from collections import deque
from contextlib import suppress
from queue import Empty, SimpleQueue

from mawl import store
from mawl._internal.background import start_thread
from mawl._internal.diagnostics import contained
from mawl._internal.event_loop import on_event_loop
from mawl.export.exits import Exits
from mawl.export.files import FileSink

MEMORY_BYTES = 16 * 2**20  # of spans that wait for a disk that has stalled
PAUSE_SECONDS = 0.01  # between writes, so that a busy loop's spans go in batches


class DeferredSink:
    """A file sink for which no event loop waits. Any other caller still writes its span itself, at once.

    A signal handler may enter any method, so the lock is re-entrant and threads meet through SimpleQueue.
    """

    def __init__(self, file: FileSink, exits: Exits) -> None:
        self.file, self._exits = file, exits
        self._closed = False
        self._begin()
        store.writers.add(self)

    def _begin(self) -> None:
        self._lock = threading.RLock()  # held while writing, so never taken on an event loop
        self._waiting: deque[bytes] = deque()
        self._queued_bytes = self._taken_bytes = 0
        self._requests: SimpleQueue[SimpleQueue[None] | None] = SimpleQueue()
        self._thread: threading.Thread | None = None
        self._woken = False

    def write(self, line: bytes) -> None:
        if not (on_event_loop() and self._has_thread()):
            self._write_waiting(line)
        elif self._queued_bytes - self._taken_bytes > MEMORY_BYTES and self._waiting:
            self.file.drop(1, "the disk is not keeping up")
        else:
            self._queued_bytes += len(line)
            self._waiting.append(line)
            if not self._woken:
                self._woken = True
                self._requests.put(None)

    def catch_up(self, timeout: float) -> bool:
        """Wait until the spans that have ended are in the file. False if that takes too long."""
        if self._thread is None or self._closed:
            return True
        written: SimpleQueue[None] = SimpleQueue()
        self._requests.put(written)
        try:
            written.get(timeout=timeout)
        except Empty:
            return False
        return True

    def flush(self, timeout: float) -> bool:
        return self.catch_up(timeout) & self.file.flush(timeout)

    def finish(self, timeout: float) -> None:
        if not self.catch_up(timeout):
            self.file.drop(len(self._waiting), "the disk is not keeping up")
        self.file.finish(timeout)

    def close(self) -> None:
        self._closed = True
        self._requests.put(None)
        if self._thread is None:
            self.file.close()

    def after_fork(self) -> None:
        """The spans so far are the parent's to write."""
        self._begin()
        self.file.after_fork()

    def _has_thread(self) -> bool:
        if self._closed or self._exits.exiting:
            return False
        if self._thread is None:
            self._thread = start_thread(self._work, "mawl-write")
            self._exits.watch_abrupt_ones()
        return self._thread is not None

    def _work(self) -> None:
        while not self._closed:
            waiter = None
            with suppress(Empty):
                waiter = self._requests.get(timeout=PAUSE_SECONDS if self._woken else None)
            self._woken = False  # before looking, or a span that arrives now would wake nobody
            if self._waiting:
                self._woken = True
            with contained("writing spans"):
                self._write_waiting()
            if waiter:
                waiter.put(None)
        self._write_waiting()
        self.file.close()

    def _write_waiting(self, line: bytes = b"") -> None:
        with self._lock:
            if self._waiting:
                lines = []
                with suppress(IndexError):
                    for _ in range(len(self._waiting)):
                        lines.append(self._waiting.popleft())
                self._taken_bytes += sum(map(len, lines))
                line = b"".join([*lines, line])
            if line:
                self.file.write(line)
