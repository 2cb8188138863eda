"""Resolves the RUN of a replay to a file, a conversation, a backend, or what a program wrote to the store."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from mawl import semconv
from mawl.content.commands import lacks_arguments
from mawl.errors import MawlError
from mawl.replay import records
from mawl.replay.records import Record
from mawl.store import Command, TraceStore, wait_for_writers
from mawl.traces import Reader, Span, files, formats
from mawl.traces.abridged import EarlierValues
from mawl.traces.conversations import ConversationName, ConversationReader
from mawl.traces.documents import Documents
from mawl.traces.lookup import resolve
from mawl.traces.query import backend_reader

_NEEDS_ALL = "A replay needs the whole trace: export or record it again."
_PROCESS = re.compile(r'"process": ?"(\w+)"')


class Recording(NamedTuple):
    records: list[Record]
    command: Command | None  # only ever from the local store, never from a trace
    spans: list[Span]

    @property
    def runs(self) -> list[str]:
        return list(dict.fromkeys(record.span.trace_id for record in self.records))


def load(
    run: str | os.PathLike[str] | Reader, only: str | None = None, *, by_turn: bool = False
) -> Recording:
    """`run` may be a backend's reader. `only` is the start of the id of the one run to keep.

    `by_turn` is for a replay that starts each run itself, and no program. A stored run then comes without
    the others of its process, and runs of several processes may come together.
    """
    run = (backend_reader(run) if isinstance(run, str) else None) or run
    source, command = str(run.sources[0]) if isinstance(run, Reader) else os.fspath(run), None
    if isinstance(run, Reader):
        spans, only = _from_a_backend(run, only, source), None
    elif name := _conversation_in(run):
        spans, by_turn = _of_conversation(source, name), True
    elif _is_stored(run):
        spans, command = _from_the_store(TraceStore.default(), source.lower(), alone=by_turn)
        source = "The last run" if run == "last" else f"The run {run}"
    else:
        spans = _spans([source], whole=True)
    if only:
        spans = _of_run(only, spans, source)
    read = _read_each_process if by_turn or _is_one_conversation(spans) else records.read
    return Recording(read(spans, source), command, spans)


def _is_stored(run: str | os.PathLike[str]) -> bool:
    return (
        isinstance(run, str) and bool(re.fullmatch("last|[0-9a-fA-F]{1,32}", run)) and not Path(run).exists()
    )


def _conversation_in(run: str | os.PathLike[str]) -> ConversationName | None:
    return ConversationName.parse(run) if isinstance(run, str) and not os.path.exists(run) else None  # noqa: PTH110


def _of_conversation(run: str, name: ConversationName) -> list[Span]:
    reader = resolve(run)
    spans = spans_of(reader)
    if name.file and reader.problems:
        raise MawlError(f"{reader.problems[0]}. {_NEEDS_ALL}")
    return spans


def _from_a_backend(reader: Reader, only: str | None, source: str) -> list[Span]:
    spans = spans_of(reader)
    if reader.problems:  # a turn may be missing
        raise MawlError(f"{reader.problems[0]}. A replay needs every turn whole.")
    spans = _of_run(only, spans, source) if only else spans
    # A message is stored once, perhaps with a run that was not asked for.
    backend = reader._among if isinstance(reader, ConversationReader) else reader
    EarlierValues(spans, backend._earlier_run).detach(spans, {span.trace_id for span in spans})
    return spans


def _of_run(prefix: str, spans: list[Span], source: str) -> list[Span]:
    trace_id = _starting_with(prefix.lower(), spans, source)
    return [span for span in spans if span.trace_id == trace_id]


def spans_of(reader: Reader) -> list[Span]:
    wait_for_writers()
    with ExitStack() as cleanup:
        return [span for spans in reader._traces(cleanup) for span in spans.values()]


def _is_one_conversation(spans: list[Span]) -> bool:
    named: dict[str, object] = {}
    for span in sorted(spans, key=lambda span: span.start):
        named[span.trace_id] = named.get(span.trace_id) or span.attributes.get(semconv.CONVERSATION_ID)
    return len(set(named.values())) == 1 and all(named.values())


def _read_each_process(spans: list[Span], source: str) -> list[Record]:
    """Several workers may have served one conversation. Its runs go in the order in which they started."""
    starts: dict[str, int] = {}
    processes: dict[str, str] = {}
    for span in sorted(spans, key=lambda span: span.start):
        starts.setdefault(span.trace_id, span.start)
        if found := _PROCESS.search(str(span.attributes.get(semconv.REPLAY_RESULT, ""))[:200]):
            processes.setdefault(span.trace_id, found[1])
    groups: dict[str, list[Span]] = defaultdict(list)
    for span in spans:
        groups[processes.get(span.trace_id) or next(iter(processes.values()), "")].append(span)
    if len(groups) < 2:
        return records.read(spans, source)
    read = [record for group in groups.values() for record in records.read(group, source)]
    return sorted(read, key=lambda record: starts[record.span.trace_id])


def _spans(sources: Sequence[str | Path], *, whole: bool = False) -> list[Span]:
    spans: list[Span] = []
    problems = []
    with ExitStack() as cleanup:
        for source in files.find(sources, cleanup):
            documents = Documents(source, formats.read)
            spans += (span for _, batch in documents for span in batch)
            problems += [] if documents.foreign else documents.problems
    if whole and not spans:
        list(Reader(sources))  # which says why
    if whole and problems:
        raise MawlError(f"{problems[0]}. {_NEEDS_ALL}")
    return spans


def _from_the_store(store: TraceStore, run: str, *, alone: bool) -> tuple[list[Span], Command | None]:
    segments = store.segments()
    if run == "last":
        trace_id = _last(segments)
    else:
        trace_id = _starting_with(run, _spans(_holding(run, segments)), "The local store")
    own = _holding(trace_id, segments)
    spans = [span for span in _spans(own) if span.trace_id == trace_id]
    if alone:
        return spans, None
    process = records.read(spans, f"The run {trace_id[:8]}")[0].call.process
    written = _holding(process, segments)
    command = store.command_of(written[0]) if written else None
    if command:  # it will make the program's other runs too
        everything = _spans(written)
        ids = {s.trace_id for s in everything if process in str(s.attributes.get(semconv.REPLAY_RESULT))}
        spans += [span for span in everything if span.trace_id in ids]
    return spans, None if command and lacks_arguments(command.argv) else command


def _holding(text: str, segments: list[Path]) -> list[Path]:
    return [segment for segment in segments if text.encode() in segment.read_bytes()]


def _last(segments: list[Path]) -> str:
    """Replays do not count, so that one can be tried again."""
    for segment in sorted(segments, key=lambda path: path.stat().st_mtime_ns, reverse=True):
        calls = [span for span in _spans([segment]) if semconv.INPUT_DIGEST in span.attributes]
        replays = {span.trace_id for span in calls if semconv.REPLAY_OF in span.attributes}
        if originals := [span for span in calls if span.trace_id not in replays]:
            return max(originals, key=lambda span: span.end).trace_id
    raise MawlError("The local store has no run to replay: record one with `mawl run --record app.py`.")


def _starting_with(prefix: str, spans: list[Span], source: str) -> str:
    ids = {span.trace_id for span in spans if span.trace_id.startswith(prefix)}
    if not ids:
        raise MawlError(f"{source} has no run whose id starts with {prefix} (see `mawl runs`).")
    if len(ids) > 1:
        raise MawlError(f"{prefix} is the start of {len(ids)} run ids: give more of it.")
    return ids.pop()
