"""Groups spans from any number of files, in any order, into runs, with bounded memory."""

from __future__ import annotations

import marshal
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import IO, TYPE_CHECKING

import msgspec

from mawl.store import wait_for_writers
from mawl.traces import files, formats
from mawl.traces.abridged import EarlierValues, restored
from mawl.traces.assemble import assemble
from mawl.traces.documents import Documents
from mawl.traces.formats import sdk
from mawl.traces.model import Run
from mawl.traces.source import Problem, Source
from mawl.traces.span import Span, TraceError

if TYPE_CHECKING:
    from opentelemetry.sdk.trace import ReadableSpan

INDEX_ABOVE = 8 << 20  # bytes of input; less is simply held until its end
HOLD = 30_000  # spans of unfinished traces kept in memory; more wait in a temporary file
HOLD_BYTES = 48 << 20  # the same, by their size in the file

Place = tuple[int, int]  # a file's number, and a position in it


class Reader:
    """The runs in trace files, folders, globs or `-` (standard input), read as they are iterated.

    A large input is read twice. The first pass only notes where each trace ends, so that the second can let
    go of it there. `progress` is called with the number of spans read so far.
    """

    def __init__(
        self,
        sources: Sequence[str | Path],
        *,
        progress: Callable[[int], object] | None = None,
        trace_id: str | None = None,
    ) -> None:
        self.sources = [sources] if isinstance(sources, str | Path) else list(sources)
        self.spans = 0  # without duplicates
        self.skipped_spans = 0  # in traces with no agent, tool or model span
        self.problems: list[Problem] = []
        self._progress = progress
        self._only = None if trace_id is None else {trace_id}
        self._earlier = EarlierValues(fetch=self._earlier_run)
        self._unsearched: list[Source] = []  # for earlier runs, which may be in a file that is read later

    def __iter__(self) -> Iterator[Run]:
        self.spans = self.skipped_spans = 0
        self.problems.clear()
        wait_for_writers()
        with ExitStack() as cleanup:
            for spans in self._traces(cleanup):
                self.spans += len(spans)
                self._earlier.add_continued(spans.values())
                self._earlier.restore(spans)
                if run := assemble(spans):
                    yield run
                else:
                    self.skipped_spans += len(spans)
        self.require_runs()

    def require_runs(self) -> None:
        """Raise `TraceError` if nothing that has been read is a run."""
        if self.spans > self.skipped_spans:
            return
        where = files.shown(self.sources[0]) if len(self.sources) == 1 else f"{len(self.sources)} sources"
        damage = f" ({self.problems[0]})" if self.problems else ""
        if not self.spans:
            raise TraceError(f"read 0 spans from {where}{damage}")
        count = "1 span" if self.spans == 1 else f"{self.spans:,} spans"
        raise TraceError(
            f"read {count} from {where}, but no agent, tool or model span: nothing to evaluate{damage}"
        )

    def _earlier_run(self, trace_id: str) -> Iterable[Span]:
        """The spans of a run that has not been read, if they can be had: see `abridged.py`."""
        sources, self._unsearched = self._unsearched, []
        return (span for source in sources for _, spans in Documents(source, formats.read) for span in spans)

    def _find(self, cleanup: ExitStack) -> list[Source]:
        return files.find(self.sources, cleanup)

    def _traces(self, cleanup: ExitStack) -> Iterator[dict[str, Span]]:
        sources, unfinished = self._find(cleanup), _Unfinished(cleanup)
        endings = _endings(sources) if is_large(sources) else []
        self._unsearched = sources if endings and len(sources) > 1 else []
        only, seen = self._only, 0
        for number, source in enumerate(sources):
            for position, spans in read_file(
                source, self.problems, alone=len(sources) == 1, read=unfinished.read
            ):
                seen += len(spans)
                self._earlier.add_continued(spans)
                unfinished.add(spans if only is None else [span for span in spans if span.trace_id in only])
                spans.clear()  # or the batch would keep finished traces alive
                while endings and endings[-1][0] <= (number, position):
                    yield from unfinished.finish(endings.pop()[1])
                if self._progress:
                    self._progress(seen)
        yield from unfinished.finish(list(unfinished.starts))


def is_large(sources: list[Source]) -> bool:
    return sum(source.size for source in sources) > INDEX_ABOVE


def read_file(
    source: Source,
    problems: list[Problem],
    *,
    alone: bool,
    read: Callable[[bytes], list[Span]] = formats.read,
) -> Iterator[tuple[int, list[Span]]]:
    """The spans of each document. Damage goes to `problems`, but a named file must be readable."""
    documents = Documents(source, read)
    readable = has_spans = False
    lacking: list[str] = []
    more_pages = False
    for position, spans in documents:
        readable, has_spans = True, has_spans or bool(spans)
        more_pages = isinstance(spans, formats.Page)
        if isinstance(spans, formats.Partial):
            lacking.append(spans.reason)
        yield position, spans
    if more_pages and alone:
        lacking.append("the answer has more pages; save them all, and name them together")
    found = documents.problems + [Problem(source.name, None, reason) for reason in dict.fromkeys(lacking)]
    if has_spans or (readable and found):
        problems += found
    elif readable:
        problems += [] if documents.other_signal or alone else [Problem(source.name, None, "holds no spans")]
    elif not documents.gone and (documents.damage or not files.is_rotated_log(source)):
        problem = _why_unreadable(documents)
        if not source.in_store and (alone or (source.named and found)):
            raise TraceError(str(problem))
        problems.append(problem)


def _why_unreadable(documents: Documents[list[Span]]) -> Problem:
    name, found = documents.source.name, documents.problems
    if not found:
        return Problem(name, None, "the file is empty")
    if documents.foreign:
        return Problem(name, None, f"not a trace format that mawl reads: {formats.ACCEPTED}")
    return (documents.damage or found)[0]


def pack(spans: list[Span]) -> bytes:
    """For `unpack`, in this version of mawl and of Python."""
    return marshal.dumps([msgspec.structs.astuple(span) for span in spans])


def unpack(packed: bytes) -> list[Span]:
    return [Span(*fields) for fields in marshal.loads(packed)]


def runs_from_spans(spans: Iterable[Span | ReadableSpan]) -> list[Run]:
    """The runs among spans in memory, oldest first. Traces with no agent, tool or model span are left out.

    The spans are the OpenTelemetry SDK's, or what `parse_spans` made of a request's body.
    """
    traces: dict[str, dict[str, Span]] = defaultdict(dict)
    for given in spans:
        span = given if isinstance(given, Span) else sdk.read(given)
        traces[span.trace_id][span.span_id] = span
    runs = filter(None, map(assemble, restored(traces.values())))
    return sorted(runs, key=lambda run: (run.start, run.id))


def parse_spans(document: bytes) -> list[Span]:
    """The spans of one uncompressed document in any accepted format, such as the body of an OTLP request."""
    try:
        return formats.read(document) if document else []
    except ValueError as error:
        raise TraceError(str(error)) from None


def _endings(sources: list[Source]) -> list[tuple[Place, list[str]]]:
    """The traces that appear for the last time at each place, last place first."""
    places: dict[str, Place] = {}
    for number, source in enumerate(sources):
        for position, trace_ids in Documents(source, formats.trace_ids):
            places.update(dict.fromkeys(trace_ids, (number, position)))
    endings: dict[Place, list[str]] = defaultdict(list)
    for trace_id, place in places.items():
        endings[place].append(trace_id)
    return sorted(endings.items(), reverse=True)


class _Unfinished:
    """The spans of traces whose end has not been read yet."""

    def __init__(self, cleanup: ExitStack) -> None:
        self.starts: dict[str, int] = {}  # of the first span read, which is enough to put runs in order
        self._held: dict[str, list[Span]] = {}
        self._count = 0
        self._spans_read = self._bytes_read = 1
        self._spill = Spill(cleanup)

    def read(self, document: bytes) -> list[Span]:
        """Read a document, and learn from it how large spans are."""
        spans = formats.read(document)
        self._spans_read += len(spans)
        self._bytes_read += len(document)
        return spans

    def add(self, spans: list[Span]) -> None:
        if self._count > min(HOLD, HOLD_BYTES * self._spans_read // self._bytes_read):
            for trace_id, waiting in self._held.items():
                self._spill.add(trace_id, waiting)
            self._held.clear()
            self._count = 0
        held = self._held
        for span in spans:
            try:
                held[span.trace_id].append(span)
            except KeyError:
                held[span.trace_id] = [span]
                self.starts.setdefault(span.trace_id, span.start)
        self._count += len(spans)

    def finish(self, trace_ids: list[str]) -> Iterator[dict[str, Span]]:
        for _, trace_id in sorted((self.starts.pop(one), one) for one in trace_ids if one in self.starts):
            held = self._held.pop(trace_id, [])
            self._count -= len(held)
            yield {span.span_id: span for span in chain(self._spill.take(trace_id), held)}


class Spill:
    """Spans that wait in a temporary file, by trace."""

    def __init__(self, cleanup: ExitStack) -> None:
        self._cleanup = cleanup
        self._places: dict[str, list[tuple[int, int]]] = defaultdict(list)

    def add(self, trace_id: str, spans: list[Span]) -> None:
        try:
            self._places[trace_id].append((self._file.seek(0, 2), self._file.write(pack(spans))))
            self._file.flush()
        except OSError as error:
            raise TraceError(f"cannot write a temporary file: {error.strerror}; set TMPDIR") from None

    def take(self, trace_id: str) -> Iterator[Span]:
        for offset, size in self._places.pop(trace_id, ()):
            self._file.seek(offset)
            yield from unpack(self._file.read(size))

    @cached_property
    def _file(self) -> IO[bytes]:
        import tempfile

        return self._cleanup.enter_context(tempfile.TemporaryFile())
