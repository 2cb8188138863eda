"""Sends spans to an OTLP endpoint from a thread. Those that cannot wait in memory go to the local store.

Any method may be entered from a signal handler while another is half done. So the lock is
re-entrant, threads meet only through SimpleQueue, and a span is always in `_waiting` or `_in_flight`.
"""

from __future__ import annotations

import os
import queue
import threading
import time
from collections import deque
from contextlib import suppress
from pathlib import Path
from queue import Empty, SimpleQueue
from random import SystemRandom
from typing import cast

from opentelemetry import context

from mawl._internal import diagnostics
from mawl._internal.background import start_thread
from mawl._internal.diagnostics import contained
from mawl._internal.event_loop import on_event_loop
from mawl.errors import MawlError
from mawl.export.address import Address
from mawl.export.delivery import BATCH_BYTES, Outcome, deliver
from mawl.export.exits import EXIT_SECONDS, Exits
from mawl.export.transports import transport_for
from mawl.store import TraceStore

MEMORY_BYTES = 16 * 2**20
OUTAGE_SECONDS = 30.0  # how long spans wait in memory for an endpoint that is away; the longest back-off


class EndpointSink:
    """The SDK's batch processor drops a batch that fails, and holds up exit while the endpoint is down."""

    def __init__(self, where: Address, store: TraceStore, exits: Exits) -> None:
        self._where, self._store, self._exits = where, store, exits
        delay = os.environ.get("OTEL_BSP_SCHEDULE_DELAY", "").strip()
        self._interval = max(int(delay), 10) / 1000 if delay.isdecimal() else 1.0
        self._closed = False
        self._reset()
        self._start()
        exits.watch_abrupt_ones()

    def _reset(self) -> None:
        self._transport = transport_for(self._where)
        self._lock = threading.RLock()
        self._waiting: deque[bytes] = deque()
        self._waiting_bytes = 0
        self._in_flight: dict[int, list[bytes]] = {}  # batches being sent or stored
        self._spilled: deque[tuple[Path, int]] = deque()  # in the store, until the endpoint is back
        self._wakeups: SimpleQueue[SimpleQueue[bool] | None] = SimpleQueue()
        self._thread: threading.Thread | None = None
        self._storing: threading.Thread | None = None  # the sender may be stuck in a request
        self._unused = True
        self._failures = 0  # in a row
        self._not_before = 0.0  # the endpoint's own Retry-After
        self._stalled = False
        self._cause = "no answer in time"
        self._stored = self._dropped = 0
        self._complete = True  # nothing has been given up since the last flush

    def write(self, line: bytes) -> None:
        with self._lock:
            self._waiting.append(line)
            self._waiting_bytes += len(line)
            if self._unused:  # perhaps the first span of a child process
                self._unused = False
                self._start()
                self._exits.watch_abrupt_ones()
            if self._waiting_bytes - len(line) < BATCH_BYTES <= self._waiting_bytes and not self._failures:
                self._wakeups.put(None)
        if self._waiting_bytes > MEMORY_BYTES:
            if not on_event_loop():
                self._make_room()
            elif not (self._storing and self._storing.is_alive()):
                self._storing = start_thread(self._make_room, "mawl-store")
        if self._closed or self._exits.exiting:
            self.finish(EXIT_SECONDS)

    def flush(self, timeout: float) -> bool:
        done = self._wait(timeout)
        complete, self._complete = self._complete, True
        return done and complete

    def finish(self, timeout: float) -> None:
        # SIGTERM and then exit must not each wait for an endpoint that does not answer.
        self._wait(0.0 if self._stalled else timeout)
        for batch in list(self._in_flight.values()):  # the endpoint may have it, but has not said so
            self._store_batch(batch)
        while self._waiting:
            self._store_batch(self._take())
        with self._lock:
            kept = self._stored + sum(count for segment, count in self._spilled if segment.exists())
            dropped = self._dropped
            self._stored = self._dropped = 0
            self._spilled.clear()
        if kept or dropped:
            advice = {"store": str(self._store.root), "to_send_them": "mawl export"} if kept else {}
            diagnostics.logger().warning(
                f"mawl did not deliver {kept + dropped} span{'s' * (kept + dropped > 1)} to {self._where}",
                cause=self._cause,
                kept=kept,
                dropped=dropped,
                **advice,
            )

    def close(self) -> None:
        self._closed = True
        self._wakeups.put(None)
        if self._thread and not self._stalled:  # a request that hangs is left to its own timeout
            self._thread.join(0.5)

    def after_fork(self) -> None:
        """The spans so far are the parent's to send."""
        self._inherited = self._transport  # collecting it would shut the parent's connection
        self._reset()

    def _start(self) -> None:
        """With no thread, as when the interpreter is exiting, `finish` stores the spans."""
        if self._thread is None:
            # Looked up now: once gevent has patched the process, the thread is a greenlet.
            self._wakeups = queue.SimpleQueue()
            self._thread = start_thread(self._work, "mawl-export")

    def _make_room(self) -> None:
        while self._waiting_bytes > MEMORY_BYTES and self._waiting:
            self._store_batch(self._take(), resend=True)

    def _wait(self, timeout: float) -> bool:
        if not (self._waiting or self._in_flight or self._spilled):
            return True
        if self._closed or self._thread is None or time.monotonic() + timeout < self._not_before:
            return False
        reply = cast("SimpleQueue[bool]", type(self._wakeups)())
        self._wakeups.put(reply)
        try:
            return reply.get(timeout=timeout)
        except Empty:
            self._stalled = self._stalled or timeout >= EXIT_SECONDS
            return False

    def _work(self) -> None:
        # Otherwise an instrumented HTTP client makes a span for each export, for ever.
        context.attach(context.set_value(context._SUPPRESS_INSTRUMENTATION_KEY, True))
        last_emptied = time.monotonic()
        while not self._closed:
            replies, done = self._wait_until_due(), False
            with contained("sending spans"):
                done = self._send_all()
                if not done and replies:  # someone is waiting, and the fault may be a passing one
                    self._wait_for_retry_after(0.1)
                    done = self._send_all()
                if done or time.monotonic() - last_emptied > OUTAGE_SECONDS:
                    last_emptied = time.monotonic()
                    if not done:
                        self._spill_all()
            for reply in replies:
                reply.put(done)
        with contained("closing an exporter"):
            self._transport.close()

    def _wait_until_due(self) -> list[SimpleQueue[bool]]:
        """Sleep until the next attempt is due or asked for. Return the queues of the waiting flushes."""
        back_off = min(2 ** min(self._failures, 10), OUTAGE_SECONDS) * SystemRandom().uniform(0.5, 1)
        calls = []
        with suppress(Empty):
            calls.append(self._wakeups.get(timeout=self._interval * (back_off if self._failures else 1)))
            while True:
                calls.append(self._wakeups.get_nowait())
        if any(calls):
            self._wait_for_retry_after(0.0)
        return [reply for reply in calls if reply]

    def _wait_for_retry_after(self, at_least: float) -> None:
        """Sleep through a short Retry-After for a flush. With a long one, the flush fails at once."""
        asked = self._not_before - time.monotonic()
        if not self._closed and asked < EXIT_SECONDS:
            time.sleep(max(at_least, asked))

    def _send_all(self) -> bool:
        """Send what was waiting when called, then what was spilled. False if the endpoint is away."""
        due = len(self._waiting)  # a busy app must not keep a flush waiting for ever
        while (due > 0 and self._waiting) or self._spilled:
            if self._closed or time.monotonic() < self._not_before:
                return False
            if due > 0 and self._waiting:
                batch = self._take()
                due -= len(batch)
            else:
                batch = self._take_spilled()
            if batch and not self._record_outcome(batch, deliver(self._transport, batch)):
                return False
        return True

    def _record_outcome(self, batch: list[bytes], outcome: Outcome) -> bool:
        again = outcome.left if outcome.worth_retrying else []
        given_up = outcome.rejected + ([] if again else outcome.left)
        with self._lock:
            self._failures = self._failures + 1 if again else 0
            self._stalled = self._stalled and bool(again)
            self._not_before = time.monotonic() + min(getattr(outcome.failure, "retry_after", 0), 300)
            if self._in_flight.pop(id(batch), None) is None:  # `finish` has stored it meanwhile
                return not again
            self._put_back(again)
            self._dropped += outcome.discarded
            if given_up:
                self._in_flight[id(given_up)] = given_up
        if again or given_up or outcome.discarded:
            self._cause = str(outcome.failure or "the endpoint discarded them")
            self._complete = self._complete and not outcome.discarded
        self._store_batch(given_up)
        if given_up or outcome.discarded or self._failures > 2:
            diagnostics.warn_once(f"mawl cannot deliver all spans to {self._where}", cause=self._cause)
        return not again

    def _take(self) -> list[bytes]:
        batch: list[bytes] = []
        with self._lock:
            self._in_flight[id(batch)], size = batch, 0
            while self._waiting and (not batch or size + len(self._waiting[0]) <= BATCH_BYTES):
                batch.append(self._waiting.popleft())
                size += len(batch[-1])
            self._waiting_bytes -= size
            if not batch:
                self._in_flight.pop(id(batch), None)
        return batch

    def _put_back(self, lines: list[bytes]) -> None:
        self._waiting.extendleft(reversed(lines))
        self._waiting_bytes += sum(map(len, lines))

    def _spill_all(self) -> None:
        """If the store cannot take them either, they go on waiting while there is room."""
        while batch := self._take():
            if not self._store_batch(batch, resend=True, or_drop=False):
                return

    def _take_spilled(self) -> list[bytes]:
        with self._lock, suppress(IndexError, OSError):  # pruned, or sent by `mawl export`
            segment, _ = self._spilled.popleft()
            batch = segment.read_bytes().splitlines(keepends=True)
            segment.unlink()
            self._in_flight[id(batch)] = batch
            return batch
        return []

    def _store_batch(self, batch: list[bytes], *, resend: bool = False, or_drop: bool = True) -> bool:
        """Move a batch to the store, and return whether that worked."""
        if not batch:
            return True
        segment = None
        try:
            segment = self._store.keep_unsent(b"".join(batch))
        except (OSError, MawlError) as error:
            diagnostics.warn_once(
                f"mawl cannot keep undelivered spans in {self._store.root}; the app is not affected",
                cause=getattr(error, "strerror", None) or str(error),
            )
        with self._lock:
            if self._in_flight.pop(id(batch), None) is None:
                pass  # another caller has accounted for it
            elif segment and resend:
                self._spilled.append((segment, len(batch)))
            elif segment:
                self._stored, self._complete = self._stored + len(batch), False
            elif or_drop:
                self._dropped, self._complete = self._dropped + len(batch), False
            else:
                self._put_back(batch)
        return segment is not None
