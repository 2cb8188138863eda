"""Where each trace is in the local store, so that reading one run does not mean reading them all.

The index is only a cache. Segments grow by appending, so a reader adds what has been written since.
"""

from __future__ import annotations

import io
import os
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO
from zlib import crc32

import msgspec
from msgspec import Raw, Struct

from mawl.otlp import structs
from mawl.store import TraceStore, open_segment
from mawl.traces import formats
from mawl.traces.assemble import assemble
from mawl.traces.source import Source
from mawl.traces.span import TRACE_DIGITS, Span, hex_id

_VERSION = 2  # raise it when the layout changes, or when a new dialect makes runs of more traces
_UNKNOWN = ""  # in place of a trace id, for damaged lines that show none
_LEGIBLE_ID = re.compile(rb'"traceId": ?"([0-9a-f]{32})"')
_ANY_ID = re.compile(rb'"trace_?[Ii]d": ?"([0-9a-fA-F]{1,32})"')


class _Times(structs.SpanIds, gc=False):
    start_time_unix_nano: int = 0
    end_time_unix_nano: int = 0


class _Entry(Struct, array_like=True, gc=False):
    """One trace in one segment."""

    offset: int  # of its first line
    line: int
    stop: int = 0  # where its last line ends
    start: int = 2**63  # of its first span
    end: int = 0
    is_run: bool = False


class _Segment(Struct, array_like=True, gc=False):
    stamp: tuple[int, int] = (0, 0)  # its size and time of change when it was read
    offset: int = 0  # where its last whole line ends
    lines: int = 0
    last_line: tuple[int, int] = (0, 0)  # its length and checksum, to tell growth from replacement
    traces: dict[str, _Entry] = {}


class _Index(Struct, array_like=True):
    version: int
    segments: dict[str, _Segment]


_decode_times = msgspec.json.Decoder(structs.Request[Raw, _Times], strict=False).decode


class StoreIndex:
    def __init__(self, store: TraceStore, progress: Callable[[int], object] | None = None) -> None:
        self._progress = progress
        self._lines_read = 0
        known: dict[str, _Segment] = {}
        with suppress(msgspec.DecodeError, ValueError):
            saved = msgspec.msgpack.decode(store.read_index(), type=_Index)
            known = saved.segments if saved.version == _VERSION else {}
        self.segments: dict[Path, _Segment] = {}
        self.unreadable: list[Path] = []
        changed = False
        for path, stat in store.stats():
            segment = known.get(path.name) or _Segment()
            try:
                if segment.stamp != _stamp(stat):
                    segment, changed = self._brought_up_to_date(segment, path), True
                self.segments[path] = segment
            except FileNotFoundError:
                pass  # pruned meanwhile
            except OSError:
                self.unreadable.append(path)
        if changed:
            by_name = {path.name: segment for path, segment in self.segments.items()}
            store.write_index(msgspec.msgpack.encode(_Index(_VERSION, by_name)))

    def starting_with(self, prefix: str) -> list[str]:
        return sorted(
            {one for part in self.segments.values() for one in part.traces if one.startswith(prefix)}
        )

    def holding(self, text: str) -> set[str]:
        """The traces that have a line with this text in it. It is a search of the bytes, with no parsing."""
        # The longest part of it that no encoder would have escaped.
        wanted, found = max(re.findall(r"[A-Za-z0-9_.:@ -]*", text), key=len).encode(), set[str]()
        for path, segment in self.segments.items():
            with suppress(FileNotFoundError), io.BufferedReader(open_segment(path), 1 << 20) as file:
                for line in file:
                    if wanted in line:
                        ids = [hex_id(one.decode(), TRACE_DIGITS) for one in _ANY_ID.findall(line)]
                        found.update(ids or segment.traces)
        return found

    def runs(self) -> dict[str, tuple[int, int]]:
        """When each run started and ended."""
        times: dict[str, tuple[int, int]] = {}
        runs = []
        for segment in self.segments.values():
            for trace_id, entry in segment.traces.items():
                if known := times.get(trace_id):
                    times[trace_id] = min(known[0], entry.start), max(known[1], entry.end)
                else:
                    times[trace_id] = entry.start, entry.end
                if entry.is_run:
                    runs.append(trace_id)
        return {trace_id: times[trace_id] for trace_id in runs}

    def sources(self, trace_ids: Collection[str], since: int | None = None) -> list[Source]:
        """The lines that hold these traces, and damage that may have been to them.

        That is a damaged line among or just after theirs, and any other in a segment written to `since`.
        """
        found = [Source(str(path), path, 0, named=False) for path in self.unreadable]
        for path, segment in self.segments.items():
            size, written = segment.stamp
            entries = [segment.traces[one] for one in trace_ids if one in segment.traces]
            recent = since is not None and written >= since
            if recent:
                entries += (one for one in segment.traces.values() if not one.end and not one.is_run)
            found += (
                _joined(path, entries) if size or not recent else [Source(str(path), path, 0, named=False)]
            )
        return found

    def _brought_up_to_date(self, segment: _Segment, path: Path) -> _Segment:
        with io.BufferedReader(open_segment(path), 1 << 20) as file:
            stamp = _stamp(os.fstat(file.fileno()))
            length, checksum = segment.last_line
            file.seek(segment.offset - length)
            if stamp[0] <= segment.stamp[0] or crc32(file.read(length)) != checksum:
                segment = _Segment()
            self._add_lines(segment, file, stamp[0])
        segment.stamp = stamp
        return segment

    def _add_lines(self, segment: _Segment, file: IO[bytes], size: int) -> None:
        traces, offset, number = segment.traces, file.seek(segment.offset), segment.lines
        _forget_unfinished_line(segment)
        before: list[_Entry] = []
        last = None
        while line := file.readline(size - offset):
            number += 1
            stop = offset + len(line)
            entries = _note(line, traces, offset, number)
            if entries is None:  # damaged, and it does not say whose it is
                entries = [*before, traces.setdefault(_UNKNOWN, _Entry(offset, number))]
            for entry in entries:
                entry.stop = stop
            if line.endswith(b"\n"):
                segment.offset, segment.lines, last = stop, number, line
            offset, before = stop, entries[:1] or before
            self._lines_read += 1
            if self._progress and not self._lines_read % 1000:
                self._progress(self._lines_read)
        if last:
            segment.last_line = len(last), crc32(last)


def _stamp(stat: os.stat_result) -> tuple[int, int]:
    return stat.st_size, stat.st_mtime_ns


def _forget_unfinished_line(segment: _Segment) -> None:
    """It is read again, and may have been finished since."""
    if segment.offset < segment.stamp[0]:
        for trace_id, entry in list(segment.traces.items()):
            entry.stop = min(entry.stop, segment.offset)
            if entry.offset >= segment.offset:
                del segment.traces[trace_id]


def _note(line: bytes, traces: dict[str, _Entry], offset: int, number: int) -> list[_Entry] | None:
    """Add a line's spans to the entries of their traces, and return those."""
    try:
        spans = _decode_times(line).spans()
    except (msgspec.DecodeError, ValueError, RecursionError):
        spans = [_Times(one.decode()) for one in _LEGIBLE_ID.findall(line)]
        if not spans and line.strip():
            return None
    entries = {}
    for span in spans:
        trace_id = span.trace_id if span.trace_id in traces else hex_id(span.trace_id, TRACE_DIGITS)
        entry = entries[trace_id] = traces.get(trace_id) or traces.setdefault(
            trace_id, _Entry(offset, number)
        )
        if 0 < span.start_time_unix_nano < entry.start:
            entry.start = span.start_time_unix_nano
        if entry.end < span.end_time_unix_nano < 2**63:
            entry.end = span.end_time_unix_nano
    if undecided := {trace_id for trace_id, entry in entries.items() if not entry.is_run}:
        for trace_id in _runs_among(undecided, line):
            entries[trace_id].is_run = True
    return list(entries.values())


def _runs_among(trace_ids: set[str], line: bytes) -> list[str]:
    traces: dict[str, dict[str, Span]] = defaultdict(dict)
    with suppress(ValueError):
        for span in formats.read(line):
            traces[span.trace_id][span.span_id] = span
    return [one for one in trace_ids.intersection(traces) if assemble(traces[one])]


def _joined(path: Path, entries: list[_Entry]) -> Iterator[Source]:
    """A source for each stretch of lines that the entries cover."""
    entries.sort(key=lambda entry: entry.offset, reverse=True)
    while entries:
        first = entries.pop()
        stop = first.stop
        while entries and entries[-1].offset <= stop:
            stop = max(stop, entries.pop().stop)
        yield Source(str(path), path, stop - first.offset, False, first.offset, first.line)
