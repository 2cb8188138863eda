"""An evaluation on a Dask cluster: read files side by side, shuffle by trace, score, and put in order.

The runs of a recorded chat go to one worker, since each holds only what it adds to the one before.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack
from importlib.metadata import version
from itertools import chain
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from msgspec.structs import replace

from mawl.errors import MawlError
from mawl.evaluation.cluster import asking_the_scheduler
from mawl.evaluation.completeness import note_flaws
from mawl.evaluation.evaluator import Evaluation, Evaluator
from mawl.evaluation.results import RunResult
from mawl.traces import Problem, Reader, Run, Span, Step, files, reader
from mawl.traces.abridged import restored, runs_referred_to
from mawl.traces.assemble import assemble

if TYPE_CHECKING:
    from distributed import Client, Future

PARTITION_BYTES = 32 << 20  # of files, as stored


class _Piece(NamedTuple):
    """What one file holds of one trace."""

    trace_id: str
    end: reader.Place
    first_start: int
    spans: bytes
    home: str  # the id by which it is shuffled


class _Read(NamedTuple):
    pieces: list[_Piece]
    problems: list[Problem]
    links: list[tuple[str, str]]  # a trace, and one that has part of its values


class _Scored(NamedTuple):
    end: reader.Place
    first_start: int
    outline: Run
    result: RunResult


class _Partition(NamedTuple):
    scored: list[_Scored]
    spans: int
    skipped_spans: int


_Traces = list[tuple[str, list[_Piece]]]


class ClusterEvaluation(Evaluation):
    """The results that one process would give, in its order. Each run comes with only its first step.

    Spans stay on the workers, but for those of the runs that `whole` is asked for. Every task is a pure
    function of the files, so Dask recomputes whatever a lost worker held.
    """

    def __init__(
        self,
        client: Client,
        evaluator: Evaluator,
        sources: Sequence[str | Path],
        cleanup: ExitStack,
        *,
        only: str | None = None,
        progress: Callable[[str], object] = lambda _: None,
        done: Callable[[], object] = lambda: None,
    ) -> None:
        self._files = Reader(sources)
        super().__init__(evaluator, [], only=only, done=done)
        self._client = client
        self._cleanup = cleanup
        self._say = progress
        self._homes: dict[str, Future[_Traces]] = {}

    def whole(self, run: Run) -> Run:
        with asking_the_scheduler():
            [spans] = self._gather([self._client.submit(_spans_of, self._homes[run.id], run.id)], "fetched")
        return assemble(spans) or run

    def _results(self) -> Iterator[tuple[Run, RunResult]]:
        from dask import bag
        from dask.delayed import delayed

        tally = self._files
        sources = files.find(tally.sources, self._cleanup)
        reads = [delayed(_read)(_Batch(batch, alone=len(sources) == 1)) for batch in _batches(sources)]
        joined = delayed(_homes)(*(read.links for read in reads))
        pieces = bag.from_delayed([delayed(_at_home)(read.pieces, joined) for read in reads])
        shuffled = pieces.groupby(attrgetter("home"), shuffle="tasks").to_delayed(optimize_graph=False)
        evaluator = delayed(self._evaluator, traverse=False)
        scoring = [delayed(_score)(traces, evaluator, self._only) for traces in shuffled]
        with asking_the_scheduler():
            reported, homes, scores = self._compute([read.problems for read in reads], shuffled, scoring)
            damage, partitions = self._gather(reported, "read"), self._gather(scores, "scored")

        scored: list[_Scored] = []
        tally.spans = tally.skipped_spans = 0
        tally.problems = [problem for problems in damage for problem in problems]
        for home, partition in zip(homes, partitions, strict=True):
            scored += partition.scored
            tally.spans += partition.spans
            tally.skipped_spans += partition.skipped_spans
            self._homes.update((one.outline.id, home) for one in partition.scored)
        tally.require_runs()
        by_end = reader.is_large(sources)
        scored.sort(key=lambda one: (one.end if by_end else (), one.first_start, one.outline.id))
        yield from ((one.outline, one.result) for one in scored)
        incomplete = {one.result.id: one.result.missing for one in scored if one.result.missing}
        note_flaws(self.summary, tally, incomplete)

    def _compute(self, *groups: list[Any]) -> list[list[Future[Any]]]:
        """As one graph, so that what the groups share is computed once."""
        futures = iter(
            self._client.compute([task for group in groups for task in group], optimize_graph=False)
        )
        return [[next(futures) for _ in group] for group in groups]

    def _gather(self, futures: list[Future[Any]], verb: str) -> list[Any]:
        results = []
        for future in futures:
            while not future.done():
                try:
                    future.exception(timeout=0.5)  # unlike `result`, it puts no limit on the transfer
                except TimeoutError:
                    finished, workers = sum(one.done() for one in futures), len(self._client.nthreads())
                    self._say(f"{finished:,} of {len(futures):,} parts {verb}, on {workers} workers")
            results.append(future.result())
        return results


class _Batch:
    """Files for one task, by their numbers. Dask looks for tasks inside tuples and lists, but not in this."""

    def __init__(self, sources: dict[int, files.Source], *, alone: bool) -> None:
        self.sources = sources
        self.alone = alone
        self.version = version("mawl")


def _batches(sources: list[files.Source]) -> Iterator[dict[int, files.Source]]:
    """Small inputs are split too, so that they use the cluster."""
    room = min(PARTITION_BYTES, sum(source.size for source in sources) // 16)
    batch: dict[int, files.Source] = {}
    size = 0
    for number, source in enumerate(sources):
        if batch and size + source.size > room:
            yield batch
            batch, size = {}, 0
        batch[number] = source
        size += source.size
    yield batch


def _read(batch: _Batch) -> _Read:
    if batch.version != version("mawl"):
        raise MawlError(f"a Dask worker has mawl {version('mawl')}, and this is mawl {batch.version}")
    read = _Read([], [], [])
    for number, source in batch.sources.items():
        _require(source)
        traces: dict[str, list[Span]] = defaultdict(list)
        ends = {}
        for position, spans in reader.read_file(source, read.problems, alone=batch.alone):
            for span in spans:
                traces[span.trace_id].append(span)
                ends[span.trace_id] = number, position
        read.pieces.extend(
            _Piece(trace_id, ends[trace_id], spans[0].start, reader.pack(spans), trace_id)
            for trace_id, spans in traces.items()
        )
        read.links.extend((one, other) for one, spans in traces.items() for other in runs_referred_to(spans))
    return read


def _homes(*links: list[tuple[str, str]]) -> dict[str, str]:
    """For each linked trace, one id that all those linked with it share."""
    groups: dict[str, list[str]] = {}
    for link in chain(*links):
        smaller, larger = sorted((groups.setdefault(one, [one]) for one in link), key=len)
        if smaller is not larger:
            larger += smaller
            groups.update(dict.fromkeys(smaller, larger))
    return {trace_id: group[0] for trace_id, group in groups.items()}


def _at_home(pieces: list[_Piece], homes: dict[str, str]) -> list[_Piece]:
    return [piece._replace(home=homes.get(piece.trace_id, piece.home)) for piece in pieces]


def _require(source: files.Source) -> None:
    """To pass over a file that only this worker lacks would score the rest of its traces as whole."""
    try:
        source.open().close()
        if isinstance(source.path, Path) and source.path.stat().st_size < source.size:
            raise OSError("its copy is shorter")
    except OSError as error:
        raise MawlError(
            f"a Dask worker cannot read {source.name} ({error.strerror or error}); "
            "every worker needs the same files, at the same path or behind a URL"
        ) from None


def _score(traces: _Traces, evaluator: Evaluator, only: str | None) -> _Partition:
    scored, count, skipped = [], 0, 0
    for _, pieces in traces:
        in_order = sorted(pieces, key=attrgetter("end"))
        first, last = ({piece.trace_id: piece for piece in way} for way in (in_order[::-1], in_order))
        for spans in restored(_join(in_order)):
            count += len(spans)
            if (run := assemble(spans)) is None:
                skipped += len(spans)
            elif run.id.startswith(only or ""):
                scored.append(
                    _Scored(last[run.id].end, first[run.id].first_start, _outline(run), evaluator(run))
                )
    return _Partition(scored, count, skipped)


def _spans_of(traces: _Traces, trace_id: str) -> dict[str, Span]:
    pieces = next(pieces for _, pieces in traces if any(piece.trace_id == trace_id for piece in pieces))
    return next(restored(_join(sorted(pieces, key=attrgetter("end"))), trace_id))


def _join(pieces: Iterable[_Piece]) -> Collection[dict[str, Span]]:
    traces: dict[str, dict[str, Span]] = defaultdict(dict)
    for piece in pieces:
        traces[piece.trace_id].update((span.span_id, span) for span in reader.unpack(piece.spans))
    return traces.values()


def _outline(run: Run) -> Run:
    first = run.steps[0]
    bare = Step(kind=first.kind, name=first.name, span_id=first.span_id, start=first.start, end=first.end)
    return replace(run, steps=[bare], delegations=[])
