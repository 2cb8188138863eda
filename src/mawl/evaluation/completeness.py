"""What the input is known to lack. No gate passes on it, since the lost part may hold the very fault."""

from __future__ import annotations

from contextlib import ExitStack
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from mawl.evaluation.words import listed, plural
from mawl.traces import Reader, files, formats
from mawl.traces.documents import Documents

if TYPE_CHECKING:
    from mawl.evaluation.results import Summary
    from mawl.traces.model import Run

_NAMED = 100  # incomplete runs in a summary


def what_is_missing(run: Run) -> str | None:
    if run.unsampled:
        return "it was not sampled, so only its denials and approvals were written"
    return f"it lacks {lost_from(run)}" if run.lost_spans else None


def lost_from(run: Run) -> str:
    lost = [plural(sum(run.missing_children.values()), "call")] if run.missing_children else []
    lost += [f"the parent of {plural(len(run.missing_parents), 'span')}"] if run.missing_parents else []
    return " and ".join(lost) or "spans"


def note_flaws(summary: Summary, reader: Reader | None, incomplete: dict[str, str]) -> None:
    """Add what a finished reader skipped, and its `incomplete` runs, which map ids to what is missing."""
    summary.incomplete_runs += len(incomplete)
    named = list(islice(incomplete, _NAMED - len(summary.incomplete)))
    homes = _files_of(set(named), reader) if reader is not None and named else {}
    for run_id in named:
        where = f"{listed(homes[run_id], 3)}: " if homes.get(run_id) else ""
        summary.incomplete.append(f"{where}run {run_id[:12]} is incomplete: {incomplete[run_id]}")
    if reader is not None:
        summary.spans += reader.skipped_spans
        summary.skipped_spans += reader.skipped_spans
        summary.problems += map(str, reader.problems)


def _files_of(run_ids: set[str], reader: Reader) -> dict[str, set[str]]:
    """A run does not know its files. It is rare that one must, so they are searched again for its id."""
    sources = reader.sources
    if type(reader) is not Reader:  # of the store or a backend, where a run is known by its id
        return {}
    if (len(sources) == 1 and Path(sources[0]).is_file()) or not all(map(_can_be_read_again, sources)):
        return {run_id: set(map(files.shown, sources)) for run_id in run_ids}
    homes: dict[str, set[str]] = {}
    with ExitStack() as cleanup:
        for source in files.find(sources, cleanup):
            for _, trace_ids in Documents(source, formats.trace_ids):
                for run_id in run_ids.intersection(trace_ids):
                    homes.setdefault(run_id, set()).add(source.name)
    return homes


def _can_be_read_again(source: str | Path) -> bool:
    path = Path(source)
    is_glob = not path.exists() and source != "-" and "://" not in str(source)
    return is_glob or path.is_file() or path.is_dir()


def flaws(summary: Summary, most: int = 10) -> list[str]:
    """A line for each damaged file and incomplete run, and a count of any past `most`."""
    said = [*summary.problems, *summary.incomplete][:most]
    more = len(summary.problems) + summary.incomplete_runs - len(said)
    return [*said, f"and {more:,} more"] if more > 0 else said
