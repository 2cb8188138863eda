"""Keeps what the runs were given, said and raised out of a lab's output, unless `--content` asks for it."""

from __future__ import annotations

import re
from collections.abc import Iterable
from pathlib import Path

from msgspec.structs import replace

from mawl.lab.results import Cell, Note, Results
from mawl.lab.stored_runs import with_messages

LEFT_OUT = "That output is left out. To see it, give `--content` to `mawl lab run` and `mawl serve`."

_EXIT = re.compile(r"exit \d+(: (\w+\.)*[A-Z]\w*(Error|Exception|Denied|Interrupt|Timeout)(?=:|$))?")


def without_message(failure: str) -> str:
    """How a run failed: its exit code and its exception's type, or the limit that stopped it."""
    return found[0] if (found := _EXIT.match(failure)) else failure


def cells_without_content(cells: Iterable[Cell]) -> list[Cell]:
    return [
        replace(
            cell, trials=[replace(t, failure=t.failure and without_message(t.failure)) for t in cell.trials]
        )
        for cell in cells
    ]


def without_content(results: Results) -> Results:
    quoting = [one for one in results.exhibits if one.content]
    left_out = {one.file.rpartition(".")[0] for one in quoting if not isinstance(one, Note)}
    notes = [Note(f"{why} {LEFT_OUT}", content="") for why in dict.fromkeys(one.content for one in quoting)]
    return replace(
        results,
        cells=cells_without_content(results.cells),
        exhibits=[*(one for one in results.exhibits if not one.content), *notes],
        files=[file for file in results.files if file.rpartition(".")[0] not in left_out],
    )


def for_reader(results: Results, output: Path, *, content: bool) -> Results:
    """Stored results as they are to be shown, whichever way they were written."""
    return with_messages(results, output) if content else without_content(results)
