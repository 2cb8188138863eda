"""Sends stored spans to an endpoint, for `mawl export`."""

from __future__ import annotations

import codecs
import time
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from mawl.errors import MawlError
from mawl.export.address import Address
from mawl.export.delivery import BATCH_BYTES, deliver
from mawl.export.transports import transport_for
from mawl.otlp import request
from mawl.store import TraceStore

RETRY_SECONDS = (0.2, 1.0)
_LONGEST_WAIT = 30.0


@dataclass(slots=True)
class Totals:
    sent: int = 0
    rejected: int = 0
    unreadable_lines: int = 0
    failure: str | None = None  # why sending stopped early


class Sender:
    def __init__(self, where: Address, progress: Callable[[int], object]) -> None:
        self.totals = Totals()
        self._transport, self._progress = transport_for(where), progress

    def close(self) -> None:
        self._transport.close()

    def send_store(self, store: TraceStore, *, only_unsent: bool) -> None:
        unsent = store.unsent()
        for segment in unsent if only_unsent else store.segments():
            if segment in unsent:
                self._send_unsent(store, segment)
            else:
                self._send_file(segment)

    def send_runs(self, store: TraceStore, trace_ids: Collection[str]) -> None:
        for segment in store.segments():
            self._send_file(segment, trace_ids)

    def send_named_file(self, path: Path) -> None:
        unreadable = self.totals.unreadable_lines
        if next(self._spans(path, None), None) is None:
            raise MawlError(f"{path} holds no spans in OTLP JSON Lines, the format that `out` writes")
        self.totals.unreadable_lines = unreadable
        self._send_file(path)

    def _send_file(self, path: Path, trace_ids: Collection[str] | None = None) -> None:
        batch: list[bytes] = []
        size = 0
        for line in self._spans(path, trace_ids):
            if size + len(line) > BATCH_BYTES:
                self._send(batch)
                batch, size = [], 0
            if self.totals.failure:
                return
            batch.append(line)
            size += len(line)
        self._send(batch)

    def _send_unsent(self, store: TraceStore, segment: Path) -> None:
        if self.totals.failure:
            return
        # An unsent segment is one batch, so it fits in memory.
        spans = list(self._spans(segment, None))
        left = self._send(spans)
        try:
            if not left:
                store.mark_sent(segment)
            elif len(left) < len(spans):  # `left` is the tail: halves go in order
                store.mark_partly_sent(segment, b"".join(spans[: -len(left)]), b"".join(left))
        except OSError as error:
            raise MawlError(f"cannot mark {segment} as sent: {error.strerror}") from error

    def _send(self, batch: list[bytes]) -> list[bytes]:
        """Return the spans that were not sent."""
        waits = iter(RETRY_SECONDS)
        while batch and not self.totals.failure:
            outcome = deliver(self._transport, batch)
            self.totals.sent += outcome.sent
            self.totals.rejected += outcome.discarded + len(outcome.rejected)
            self._progress(self.totals.sent)
            if batch := outcome.left:
                wait = max(next(waits, _LONGEST_WAIT + 1), getattr(outcome.failure, "retry_after", 0))
                if outcome.worth_retrying and wait <= _LONGEST_WAIT:
                    time.sleep(wait)
                else:
                    self.totals.failure = str(outcome.failure)
        return batch

    def _spans(self, path: Path, trace_ids: Collection[str] | None) -> Iterator[bytes]:
        try:
            with path.open("rb") as file:
                for line in filter(bytes.strip, file):
                    try:
                        yield from [
                            request.line_of(origin, source, span)
                            for origin, source, span in request.spans_of(line.removeprefix(codecs.BOM_UTF8))
                            if trace_ids is None or span["traceId"] in trace_ids
                        ]
                    except request.MALFORMED:
                        self.totals.unreadable_lines += 1
        except FileNotFoundError:
            return  # pruned, or taken back by the process that set it aside
        except OSError as error:
            raise MawlError(f"cannot read {path}: {error.strerror}") from error
