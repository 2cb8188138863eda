"""Loads one indexed run from the store."""

from __future__ import annotations

import itertools
import sqlite3
import time
from collections.abc import Iterator
from contextlib import suppress

import msgspec

from mawl.content.truncate import fit_json, fit_text
from mawl.otlp.structs import Request, SpanIds
from mawl.server.index import Index
from mawl.store import TraceStore
from mawl.traces import Run, parse_spans
from mawl.traces.abridged import EarlierValues
from mawl.traces.assemble import assemble
from mawl.traces.span import Span

WHOLE_BYTES = 64 * 2**20  # of a run. Past that its long values are cut, so that memory stays bounded
_SHORT = 512
_HISTORY_SECONDS = 300
_REMOTE_PARENT = 0x200  # of OTLP's span flags
_ENTRY_KINDS = (2, 5, "SPAN_KIND_SERVER", "SPAN_KIND_CONSUMER")


class _Link(SpanIds, gc=False):
    kind: object = None
    flags: object = None


_decode_links = msgspec.json.Decoder(Request[msgspec.Raw, _Link]).decode


class Runs:
    def __init__(self, store: TraceStore, index: Index) -> None:
        self._store, self._index = store, index

    def load(self, trace: sqlite3.Row, history: History) -> Run | None:
        """None if the trace has no agent, tool or model span."""
        spans = self._spans(trace)
        history.restore(trace["id"], spans)
        return assemble(spans) if spans else None

    def spans_of(self, trace_id: str) -> list[Span]:
        found = self._index.rows("SELECT * FROM traces WHERE id = ?", trace_id)
        return [span for trace in found for span in self._spans(trace).values()]

    def _spans(self, trace: sqlite3.Row) -> dict[str, Span]:
        spans, read = dict[str, Span](), 0
        for line in self._lines(trace):
            read += len(line)
            for span in parse_spans(line):
                if span.trace_id == trace["id"] and (read <= WHOLE_BYTES or span.span_id not in spans):
                    spans[span.span_id] = span if read <= WHOLE_BYTES else _shortened(span)
        return spans

    def entry_spans(self, trace: sqlite3.Row) -> set[str]:
        """Ids of the spans whose parent is in another process, which may send its own spans elsewhere."""
        return {
            span.span_id.lower()
            for line in self._lines(trace)
            for span in _decode_links(line).spans()
            if span.kind in _ENTRY_KINDS or (isinstance(span.flags, int) and span.flags & _REMOTE_PARENT)
        }

    def _lines(self, trace: sqlite3.Row) -> Iterator[bytes]:
        lines = self._index.rows("SELECT segment, start, size FROM lines WHERE trace = ?", trace["number"])
        for segment, places in itertools.groupby(lines, key=lambda line: line["segment"]):
            with suppress(FileNotFoundError), self._store.segment(segment).open("rb", buffering=0) as file:
                for _, start, size in places:
                    file.seek(start)
                    yield file.read(size)

    def starting_with(self, prefix: str) -> list[sqlite3.Row]:
        """The traces of two runs at most, which is enough to tell that a prefix is too short."""
        query = (
            "SELECT traces.*, status, start, terms FROM runs JOIN traces ON number = trace"
            " WHERE id >= ? AND id < ? LIMIT 2"
        )
        return self._index.rows(query, prefix, prefix + "g")


def _shortened(span: Span) -> Span:
    for key, value in span.attributes.items():
        if isinstance(value, str) and len(value) > _SHORT:
            data = value.encode(errors="backslashreplace")
            try:
                msgspec.json.decode(data, type=msgspec.Raw)
                span.attributes[key] = fit_json(data, _SHORT).decode()
            except (ValueError, msgspec.DecodeError, RecursionError):
                span.attributes[key] = fit_text(data, _SHORT).decode()
    return span


class History:
    """Restores the messages that a recorded turn has left out because an earlier turn has them.

    It remembers what it has restored, so that each turn of a long chat does not read all those before it.
    """

    def __init__(self, runs: Runs) -> None:
        self._runs = runs
        self._forget()

    def restore(self, trace_id: str, spans: dict[str, Span]) -> None:
        if time.monotonic() > self._expires or self._has_missed:
            self._forget()
        self._restoring = trace_id
        self._earlier.restore(spans)

    def _forget(self) -> None:
        self._earlier, self._has_missed = EarlierValues(fetch=self._fetch), False
        self._expires = time.monotonic() + _HISTORY_SECONDS

    def _fetch(self, trace_id: str) -> list[Span]:
        spans = [] if trace_id == self._restoring else self._runs.spans_of(trace_id)
        self._has_missed |= not spans  # they may yet come, so that is not to be remembered
        return spans
