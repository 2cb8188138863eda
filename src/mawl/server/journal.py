"""Appends to the store, and returns only once the bytes are on the disk."""

from __future__ import annotations

import mmap
import os
import threading
from contextlib import suppress
from pathlib import Path
from typing import IO

from mawl import store


class Journal:
    """The index's lock ensures that a store has only one."""

    def __init__(self, into: store.TraceStore) -> None:
        self.written = 0  # bytes, since this process started
        self._store = into
        self._lock = threading.Lock()
        self._segment: Path | None = None
        for segment in filter(store.is_received, into.segments()):
            _trim(segment)  # the last server may have died in the middle of a write

    def append(self, lines: list[bytes]) -> None:
        """Raises `OSError` or `MawlError`. Some of the lines may be kept even so, as a duplicate would be."""
        with self._lock:
            file = self._write(b"".join(lines))
        with file:  # outside the lock, so that requests which come together share an fsync
            try:
                os.fsync(file.fileno())
            except OSError:
                self._segment = None  # what follows must not depend on pages that were lost
                raise

    def _write(self, data: bytes) -> IO[bytes]:
        segment, self._segment = self._current(), None
        file = segment.open("ab", buffering=0)
        try:
            left = memoryview(data)
            while left:
                left = left[file.write(left) :]
        except OSError:
            file.close()
            _trim(segment)
            raise
        self._segment = segment
        self.written += len(data)
        return file

    def _current(self) -> Path:
        with suppress(FileNotFoundError):  # someone emptied the store
            if (segment := self._segment) and segment.stat().st_size < store.SEGMENT_BYTES:
                return segment
        segment = self._store.new_received_segment()
        segment.touch(mode=0o600)
        for folder in segment.parents[:3] if os.name == "posix" else ():
            _sync(folder)  # a new name is durable only when its folder is
        return segment


def _sync(folder: Path) -> None:
    with suppress(PermissionError):  # the folder around the store need not be readable
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _trim(segment: Path) -> None:
    """Cut off a last line that has no end. It was never acknowledged, and the scorer has not read it."""
    with suppress(OSError):
        end = size = segment.stat().st_size
        if size:
            with segment.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
                end = content.rfind(b"\n") + 1
        if not end:
            segment.unlink()
        elif end < size:
            os.truncate(segment, end)
