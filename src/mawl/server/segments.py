"""Notices which of the store's segments have changed, at a cost that does not grow with their number."""

from __future__ import annotations

import time
from collections import deque
from contextlib import suppress

from mawl.store import TraceStore, is_received, is_unsent

RECENT_SECONDS = 600.0  # for which a segment that has grown is checked at every look
OLD_PER_LOOK = 100  # the others take turns

_TIMESTAMP_SECONDS = 2.0  # two changes this close together may leave a folder with one modification time


class SegmentWatcher:
    def __init__(self, store: TraceStore) -> None:
        self.sizes: dict[str, int] = {}
        self.changed: set[str] = set()  # the caller takes out each name that it has dealt with
        self._store = store
        self._recent: dict[str, float] = {}  # when each was last written
        self._turns: deque[str] = deque()
        self._received: set[str] = set()  # since this server started: its backlog must be exact
        self._modified: int | None = None
        self._list_until: float | None = None
        self.look()
        self._received.clear()

    def look(self) -> None:
        """Bring `sizes` up to date, and add to `changed` the segments that came, grew or went."""
        names = self._added_or_removed()
        oldest = time.time() - RECENT_SECONDS
        self._recent = {name: written for name, written in self._recent.items() if written > oldest}
        if not self._turns:
            self._turns.extend(self.sizes)
        names.update(self._turns.pop() for _ in range(min(OLD_PER_LOOK, len(self._turns))))
        for name in names.union(self._recent, self._received):
            self._measure(name)

    def _added_or_removed(self) -> set[str]:
        now, modified = time.monotonic(), 0
        with suppress(FileNotFoundError):
            modified = self._store.segment("").stat().st_mtime_ns
        if modified != self._modified:
            self._modified, self._list_until = modified, now + _TIMESTAMP_SECONDS
        if self._list_until is None:
            return set()
        segments = [segment for segment in self._store.segments() if not is_unsent(segment)]
        if now > self._list_until:
            self._list_until = None
        self._received.update(s.name for s in segments if is_received(s) and s.name not in self.sizes)
        return {segment.name for segment in segments}.symmetric_difference(self.sizes)

    def _measure(self, name: str) -> None:
        try:
            stat = self._store.segment(name).stat()
        except FileNotFoundError:
            self._received.discard(name)
            if self.sizes.pop(name, None) is not None:
                self.changed.add(name)
            return
        if stat.st_size != self.sizes.get(name):
            self.sizes[name], self._recent[name] = stat.st_size, stat.st_mtime
            self.changed.add(name)
