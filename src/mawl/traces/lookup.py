"""Resolves a command's RUN argument to a file, a stored run, or runs in Jaeger or Tempo."""

from __future__ import annotations

import heapq
import os
import re
from collections.abc import Callable, Collection
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

from mawl.store import TraceStore, wait_for_writers
from mawl.traces import formats
from mawl.traces.conversations import ConversationName, ConversationReader
from mawl.traces.documents import Documents
from mawl.traces.query import backend_reader
from mawl.traces.reader import Reader
from mawl.traces.source import Source
from mawl.traces.span import Span, TraceError

if TYPE_CHECKING:
    from mawl.traces.store_index import StoreIndex

Progress = Callable[[int], object] | None

_ID = re.compile(r"[0-9a-fA-F]{1,32}")
_NO_RUNS = "the local store has no runs: record one with `mawl run app.py`, or name a trace file"


class _StoreReader(Reader):
    """Reads parts of the store's segments: those that hold `trace_ids`, or all of them."""

    def __init__(
        self, segments: list[Path], parts: list[Source], trace_ids: Collection[str] | None, progress: Progress
    ) -> None:
        super().__init__(segments, progress=progress)
        self._parts = parts
        self.index: StoreIndex | None = None
        self._only = None if trace_ids is None else set(trace_ids)

    def require_runs(self) -> None:
        if self._only != set():  # a filter that no run meets is no fault of the store's
            super().require_runs()

    def _find(self, cleanup: ExitStack) -> list[Source]:
        return self._parts

    def _earlier_run(self, trace_id: str) -> list[Span]:
        parts = self.index.sources([trace_id]) if self.index else []
        return [span for part in parts for _, spans in Documents(part, formats.read) for span in spans]


def resolve(run: str | Path, *, progress: Progress = None) -> Reader:
    """A reader of a trace file, `last`, `conversation:ID`, or a stored run's id or the start of one.

    In Jaeger or Tempo, a run is `jaeger+URL#run:ID`, and a conversation is
    `jaeger+URL#service:NAME#conversation:ID`.
    """
    if isinstance(run, str) and (reader := backend_reader(run, getattr(progress, "say", lambda _: None))):
        return reader
    if isinstance(run, str) and (name := ConversationName.parse(run)) and not os.path.exists(run):  # noqa: PTH110
        if name.file:
            return ConversationReader(Reader([name.file], progress=progress), name, name.file)
        return ConversationReader(_read_mentions(name.id, progress), name, "the local store")
    if run == "last" and not Path(run).is_file():
        index = _index(progress)
        runs = _runs(index)
        last = max(reversed(runs), key=lambda one: runs[one][1])
        # What was lost after that run began may have been a later run.
        return _reader(index, [last], progress, since=runs[last][0])
    if isinstance(run, str) and _ID.fullmatch(run) and not Path(run).exists():
        index = _index(progress)
        return _reader(index, [_starting_with(run.lower(), index)], progress)
    return Reader([run], progress=progress)


def read_store(*, progress: Progress = None) -> Reader:
    """A reader of every run in the local store."""
    wait_for_writers()
    sizes = TraceStore.default().sizes()
    if not any(sizes.values()):
        raise TraceError(_NO_RUNS)
    parts = [Source(str(path), path, size, named=False) for path, size in sizes.items()]
    return _StoreReader(list(sizes), parts, None, progress)


def read_newest(count: int, *, progress: Progress = None) -> tuple[Reader, int]:
    """A reader of the runs in the local store that started last, and how many runs it holds in all."""
    index = _index(progress)
    runs = _runs(index)
    newest = [one for _, one in heapq.nlargest(count, ((start, one) for one, (start, _) in runs.items()))]
    return _reader(index, newest, progress, since=runs[newest[-1]][0]), len(runs)


def read_holding(
    texts: Collection[str], since: int | None = None, until: int | None = None, *, progress: Progress = None
) -> Reader:
    """A reader of the stored runs that started in time and have these texts, and perhaps of some others."""
    index = _index(progress)
    runs = _runs(index)
    found = {
        one
        for one, (start, _) in runs.items()
        if (since or 0) <= start <= (start if until is None else until)
    }
    for text in texts:
        found &= index.holding(text)
    return _reader(index, list(found), progress, since=min((runs[one][0] for one in found), default=None))


def _read_mentions(text: str, progress: Progress) -> Reader:
    """With traces that are no runs too, such as a turn in which a graph paused before any call."""
    index = _index(progress)
    runs, found = _runs(index), index.holding(text)
    since = min((runs[one][0] for one in found & runs.keys()), default=None)
    return _reader(index, list(found), progress, since)


def _index(progress: Progress) -> StoreIndex:
    from mawl.traces.store_index import StoreIndex

    wait_for_writers()
    return StoreIndex(TraceStore.default(), progress)


def _reader(index: StoreIndex, trace_ids: list[str], progress: Progress, since: int | None = None) -> Reader:
    reader = _StoreReader(list(index.segments), index.sources(trace_ids, since), trace_ids, progress)
    reader.index = index
    return reader


def _runs(index: StoreIndex) -> dict[str, tuple[int, int]]:
    if not (runs := index.runs()):
        list(read_store())  # which says why
        raise TraceError(_NO_RUNS)
    return runs


def _starting_with(prefix: str, index: StoreIndex) -> str:
    matches = index.starting_with(prefix)
    if not matches:
        raise TraceError(
            f"{prefix}: no such file, and no run with this id in the local store (see `mawl runs`)"
        )
    if len(matches) > 1:
        shown = ", ".join(matches[:3]) + (", ..." if len(matches) > 3 else "")
        raise TraceError(f"{prefix} is the start of {len(matches)} run ids ({shown}): give more of it")
    return matches[0]
