"""Keeps what the runs were given, said and raised out of a lab's output, unless `--content` asks for it."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from mawl.lab.results import Cell, Note, Results
from mawl.lab.stored_runs import with_messages

if TYPE_CHECKING:
    from mawl.lab.trials import Trial

LEFT_OUT = "holds captured text, and is left out. `mawl lab run --content` writes it."

_EXIT = re.compile(r"exit \d+(: (\w+\.)*[A-Z]\w*(Error|Exception|Denied|Interrupt|Timeout)(?=:|$))?")
# Shorter words, and numbers such as those on an axis, turn up in any text by chance.
_WORD = re.compile(r"\b(?!\d{4,5}\b)\w{4,}")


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
    quoting = [one for one in results.exhibits if one.quoted_by]
    left_out = {one.file.rpartition(".")[0] for one in quoting if not isinstance(one, Note)}
    return replace(
        results,
        cells=cells_without_content(results.cells),
        exhibits=[
            Note(f"A {type(one).__name__.lower()} from {one.quoted_by} {LEFT_OUT}") if one.quoted_by else one
            for one in results.exhibits
        ],
        files=[file for file in results.files if file.rpartition(".")[0] not in left_out],
    )


def for_reader(results: Results, output: Path, *, content: bool) -> Results:
    """Stored results as they are to be shown, whichever way they were written."""
    return with_messages(results, output) if content else without_content(results)


def words_in(value: Any) -> set[str]:
    return {word for text in _texts(value) for word in _WORD.findall(text.casefold())}


def captured_among(words: set[str], trials: Iterable[Trial]) -> set[str]:
    """Those that are in some run's content, and in no name that its spans have with capture off."""
    captured, named = set[str](), set[str]()
    for trial in trials if words else ():
        steps = trial.steps
        content = [[step.input, step.output, step.error_message] for step in steps]
        names = [[s.kind, s.name, s.outcome, s.error, s.ruling and s.ruling.rule] for s in steps]
        captured |= words & words_in([trial.item.input, trial.answer, trial.stderr, content])
        named |= words & words_in([trial.item.id, names])
        trial.forget()
    return captured - named


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list | tuple):
        for one in value.items() if isinstance(value, dict) else value:
            yield from _texts(one)
    elif value is not None:
        yield re.sub(r"\\[nrt]", " ", str(value))  # as JSON within text has them
