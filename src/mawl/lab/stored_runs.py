"""What a lab's `runs/` folder holds of one run beside its trace: its item, its answer and its errors."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from mawl.lab.jobs import RunOutcome
from mawl.lab.results import Results, TrialRecord

_Stored = TypeVar("_Stored")


class StoredItem(msgspec.Struct):
    """An item's values, as text."""

    input: str | None
    expected: str | None
    fields: dict[str, str]


def file_in(output: Path, name: str) -> Path | None:
    """Results may have come from anyone, so a file that they name must be within their own folder."""
    with suppress(OSError, ValueError, RuntimeError):
        path = (output / name).resolve(strict=True)
        return path if path.is_relative_to(output.resolve()) and path.is_file() else None
    return None


def item_of(trial: TrialRecord, output: Path) -> StoredItem | None:
    return _read(output, trial.item_file, StoredItem)


def outcome_of(trial: TrialRecord, output: Path) -> RunOutcome | None:
    return _read(output, trial.trace.removesuffix(".jsonl") + ".json", RunOutcome)


def with_messages(results: Results, output: Path) -> Results:
    """With each failure in full, where its run is still there."""

    def in_full(trial: TrialRecord) -> TrialRecord:
        outcome = outcome_of(trial, output) if trial.failure else None
        return replace(trial, failure=outcome.failure) if outcome and outcome.failure else trial

    return replace(results, cells=[replace(c, trials=list(map(in_full, c.trials))) for c in results.cells])


def _read(output: Path, name: str, kind: type[_Stored]) -> _Stored | None:
    with suppress(OSError, ValueError, msgspec.DecodeError, RecursionError):
        return msgspec.json.decode(path.read_bytes(), type=kind) if (path := file_in(output, name)) else None
    return None
