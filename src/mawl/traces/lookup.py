"""Resolves a command's RUN argument to a file or a stored run."""

from __future__ import annotations

import re
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

from mawl.store import TraceStore, wait_for_writers
from mawl.traces import files, formats
from mawl.traces.reader import Reader
from mawl.traces.span import TraceError

_ID = re.compile(r"[0-9a-fA-F]{1,32}")


def resolve(run: str | Path, *, progress: Callable[[int], object] | None = None) -> Reader:
    """A reader of `run`: a trace file, `last`, or the id of a run in the local store, or the start of one."""
    wait_for_writers()
    if run == "last" and not Path(run).is_file():
        segments = _recorded()
        trace_id = _last(segments)
    elif isinstance(run, str) and _ID.fullmatch(run) and not Path(run).exists():
        segments = TraceStore.default().segments()
        trace_id = _starting_with(run.lower(), segments)
    else:
        return Reader([run], progress=progress)
    return Reader(segments, progress=progress, trace_id=trace_id)


def read_store(*, progress: Callable[[int], object] | None = None) -> Reader:
    """A reader of every run in the local store."""
    wait_for_writers()
    return Reader(_recorded(), progress=progress)


def _recorded() -> list[Path]:
    segments = [segment for segment in TraceStore.default().segments() if segment.stat().st_size]
    if not segments:
        raise TraceError(
            "the local store has no runs: record one with `mawl run app.py`, or name a trace file"
        )
    return segments


def _last(segments: list[Path]) -> str:
    """The run that ended last. Processes write side by side, so the newest segment may not hold it."""
    end, trace_id = -1, None
    by_time = [(segment.stat().st_mtime_ns, segment) for segment in segments]
    for written, segment in sorted(by_time, reverse=True):
        if written + 2_000_000_000 < end:  # some file systems keep time to two seconds
            break
        with suppress(TraceError):  # a segment with no run in it
            for run in Reader([segment]):
                if run.end >= end:
                    end, trace_id = run.end, run.id
    if trace_id is None:
        raise TraceError("the local store has spans, but no agent, tool or model span")
    return trace_id


def _starting_with(prefix: str, segments: list[Path]) -> str:
    with ExitStack() as cleanup:
        read = (files.Documents(source, formats.trace_ids) for source in files.find(segments, cleanup))
        matches = sorted({one for file in read for _, ids in file for one in ids if one.startswith(prefix)})
    if not matches:
        raise TraceError(
            f"{prefix}: no such file, and no run with this id in the local store (see `mawl runs`)"
        )
    if len(matches) > 1:
        shown = ", ".join(matches[:3]) + (", ..." if len(matches) > 3 else "")
        raise TraceError(f"{prefix} is the start of {len(matches)} run ids ({shown}): give more of it")
    return matches[0]
