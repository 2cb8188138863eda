"""Watches the apps' state store: whether it answers, and which calls wait in it for approval."""

from __future__ import annotations

import math
from collections.abc import Callable

from mawl._internal import diagnostics
from mawl.approvals import queue
from mawl.state import Address, StateError

POLL_SECONDS = 1.0
_REREAD_SECONDS = 15.0  # one call may take another's place and leave the summary as it was


class HeldCalls:
    """Looking creates no store. A run is remembered for `idle` seconds after its last call was held."""

    def __init__(self, address: Address, idle: float, clock: Callable[[], float]) -> None:
        self.store = address.reopen()
        self.is_up, self.summary = True, queue.Summary(0, None)
        self._address, self._idle, self._clock = address, idle, clock
        self._read_at = -math.inf
        self._holding: set[str] = set()  # trace ids
        self._released: dict[str, float] = {}

    def last_held(self, trace_id: str) -> float:
        return self._clock() if trace_id in self._holding else self._released.get(trace_id, -math.inf)

    def longest_wait(self) -> float:
        return 0.0 if self.summary.since is None else max(0.0, self.store.now() - self.summary.since)

    def poll(self) -> None:
        try:
            summary = queue.summary(self.store)
            if summary != self.summary or self._clock() > self._read_at + _REREAD_SECONDS:
                self._note_holding({call.trace_id for call in queue.waiting(self.store) if call.trace_id})
            self.is_up, self.summary = True, summary
        except StateError as error:
            if self.is_up:
                diagnostics.logger().warning(
                    "cannot use the state store", store=self.store.name, cause=str(error)
                )
            self.is_up, self.summary = False, queue.Summary(0, None)
            self._note_holding(set())
            self._read_at = -math.inf
            # An app refuses a store that has been emptied or replaced, but the server has nothing to lose.
            failed, self.store = self.store, self._address.reopen()
            failed.close()

    def _note_holding(self, traces: set[str]) -> None:
        self._read_at = now = self._clock()
        recent = {trace: then for trace, then in self._released.items() if then + self._idle > now}
        self._released = recent | dict.fromkeys(self._holding - traces, now)
        self._holding = traces
