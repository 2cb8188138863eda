"""Groups spans from any number of files, in any order, into runs, with bounded memory."""

from __future__ import annotations

import marshal
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import IO, TYPE_CHECKING

import msgspec

from mawl.store import wait_for_writers
from mawl.traces import files, formats
from mawl.traces.assemble import assemble
from mawl.traces.files import Documents, Position, Problem, Source
from mawl.traces.formats import sdk
from mawl.traces.model import Run
from mawl.traces.span import Span, TraceError

if TYPE_CHECKING:
    from opentelemetry.sdk.trace import ReadableSpan

INDEX_ABOVE = 8 << 20  # bytes of input; less is simply held until its end
HOLD = 30_000  # spans of unfinished traces kept in memory; more wait in a temporary file

Place = tuple[int, Position]  # a file's number, and a position in it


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
        self._only = trace_id

    def __iter__(self) -> Iterator[Run]:
        self.spans = self.skipped_spans = 0
        self.problems.clear()
        wait_for_writers()
        with ExitStack() as cleanup:
            for spans in self._traces(cleanup):
                self.spans += len(spans)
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

    def _traces(self, cleanup: ExitStack) -> Iterator[dict[str, Span]]:
        sources, unfinished = files.find(self.sources, cleanup), _Unfinished(cleanup)
        endings = _endings(sources) if is_large(sources) else []
        seen = 0
        for number, source in enumerate(sources):
            for position, spans in read_file(source, self.problems, alone=len(sources) == 1):
                seen += len(spans)
                unfinished.add([s for s in spans if s.trace_id == self._only] if self._only else spans)
                spans.clear()  # or the batch would keep finished traces alive
                while endings and endings[-1][0] <= (number, position):
                    yield from unfinished.finish(endings.pop()[1])
                if self._progress:
                    self._progress(seen)
        yield from unfinished.finish(list(unfinished.starts))


def is_large(sources: list[Source]) -> bool:
    return sum(source.size for source in sources) > INDEX_ABOVE


def read_file(
    source: Source, problems: list[Problem], *, alone: bool
) -> Iterator[tuple[Position, list[Span]]]:
    """The spans of each document. Damage goes to `problems`, but a named file must be readable."""
    documents = Documents(source, formats.read)
    readable = False
    for document in documents:
        readable = True
        yield document
    damage = documents.problems
    if readable:
        problems += damage
        return
    if not damage:
        problem = Problem(source.name, None, "the file is empty")
    elif documents.foreign == len(damage):
        problem = Problem(source.name, None, f"not a trace format that mawl reads: {formats.ACCEPTED}")
    else:
        problem = damage[0]
    if alone or (source.named and damage):
        raise TraceError(str(problem))
    if damage:
        problems.append(problem)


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
    return sorted(filter(None, map(assemble, traces.values())), key=lambda run: (run.start, run.id))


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
        self._cleanup = cleanup
        self._file: IO[bytes] | None = None
        self._spilled: dict[str, list[tuple[int, int]]] = defaultdict(list)

    def add(self, spans: list[Span]) -> None:
        if self._count > HOLD:
            self._spill()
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
            spans = self._held.pop(trace_id, [])
            self._count -= len(spans)
            if self._file:
                for offset, size in self._spilled.pop(trace_id, ()):
                    self._file.seek(offset)
                    spans += unpack(self._file.read(size))
            yield {span.span_id: span for span in spans}

    def _spill(self) -> None:
        file = self._file = self._file or self._cleanup.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        offset = file.seek(0, 2)
        for trace_id, spans in self._held.items():
            size = file.write(pack(spans))
            self._spilled[trace_id].append((offset, size))
            offset += size
        self._held.clear()
        self._count = 0
