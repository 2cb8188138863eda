"""Writes spans to a file or the local store.

Each write is one append of whole lines, with no buffer, so the kernel keeps several processes' lines apart.
"""

from __future__ import annotations

import os
import stat
import threading
import time
from contextlib import suppress
from pathlib import Path

from mawl import store
from mawl._internal import diagnostics
from mawl.errors import MawlError

# How often to look whether the file was deleted or rotated, and to retry one that would not open.
RECHECK_SECONDS = 1.0

# Non-blocking, so that a pipe which nobody reads costs spans and does not stall the app.
_FLAGS = os.O_RDWR | os.O_APPEND | os.O_CREAT | getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_BINARY", 0)


class FileSink:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._lock = threading.RLock()  # a signal handler or a finaliser can end a span during a write
        self._fd: int | None = None
        self._seekable = False
        self._end = 0  # where this process's last whole line ended
        self._recheck_at = 0.0
        self._closed = False
        self._dropped = 0
        self._dropped_at_flush = 0

    def write(self, lines: bytes) -> None:
        with self._lock:
            try:
                if (now := time.monotonic()) >= self._recheck_at:
                    self._recheck_at = now + RECHECK_SECONDS
                    self._open()
                if self._fd is None:
                    self._dropped += lines.count(b"\n")
                elif left := self._append(self._fd, lines):
                    self.drop(left.count(b"\n"), "there was room for only part of a span")
            except (OSError, MawlError) as error:
                self.drop(lines.count(b"\n"), getattr(error, "strerror", None) or str(error))
            if self._closed:  # the span was on its way here as mawl was being turned off
                self._release()

    def drop(self, spans: int, cause: str) -> None:
        self._dropped += spans
        diagnostics.warn_once(
            f"mawl cannot write spans to {self._name()}; the app is not affected", cause=cause
        )

    def flush(self, timeout: float) -> bool:
        """Whether every span since the last flush was written."""
        before, self._dropped_at_flush = self._dropped_at_flush, self._dropped
        return before == self._dropped_at_flush

    def finish(self, timeout: float) -> None:
        """Log how many spans were dropped."""
        dropped, self._dropped, self._dropped_at_flush = self._dropped, 0, 0
        if dropped:
            diagnostics.logger().warning("mawl dropped spans", spans=dropped, destination=self._name())

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._release()

    def after_fork(self) -> None:
        self._lock = threading.RLock()
        self._dropped = self._dropped_at_flush = 0
        self._release()  # a daemon closes what it inherits, and the number would go to another file

    def _name(self) -> str:
        return str(self._path)

    def _next_path(self) -> Path:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        return self._path

    def _open(self) -> None:
        if self._fd is not None:
            with suppress(FileNotFoundError):
                if os.path.samestat(os.fstat(self._fd), self._path.stat()):
                    return
            stale, self._fd = self._fd, None
            os.close(stale)
        self._path = self._next_path()
        fd = os.open(self._path, _FLAGS, 0o600)
        self._fd, self._end, self._seekable = fd, 0, stat.S_ISREG(os.fstat(fd).st_mode)

    def _release(self) -> None:
        fd, self._fd, self._recheck_at = self._fd, None, 0.0
        if fd is not None:
            with suppress(OSError):
                os.close(fd)

    def _append(self, fd: int, lines: bytes) -> bytes:
        """Returns what there was no room for."""
        size = os.lseek(fd, 0, os.SEEK_END) if self._seekable else 0
        if size != self._end and (not self._seekable or _ends_torn(fd, size)):
            lines = b"\n" + lines
        written = os.write(fd, lines)
        self._end = -1 if written < len(lines) else size + written if self._seekable else 0
        return lines[written:]


class StoreSink(FileSink):
    def __init__(self, into: store.TraceStore) -> None:
        super().__init__(into.root)
        self._store = into

    def _name(self) -> str:
        return str(self._store.root)

    def _next_path(self) -> Path:
        return self._store.new_segment()

    def _append(self, fd: int, lines: bytes) -> bytes:
        left = super()._append(fd, lines)
        if self._end >= store.SEGMENT_BYTES:
            self._release()
        return left


def _ends_torn(fd: int, size: int) -> bool:
    """Whether a writer died in the middle of the last line, which would spoil the next one too."""
    while size:
        os.lseek(fd, size - 1, os.SEEK_SET)
        if os.read(fd, 1) == b"\n":
            break
        time.sleep(0.002)  # another process may be in the middle of writing it
        before, size = size, os.lseek(fd, 0, os.SEEK_END)
        if size == before:
            return True
    return False
