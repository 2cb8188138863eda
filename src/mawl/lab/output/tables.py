"""Tables as CSV."""

from __future__ import annotations

import csv
import io
import math
import numbers
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import msgspec

from mawl.lab.results import Cell, Estimate, Value

Row = dict[str, Value]
_FORMULA = (
    "=",
    "+",
    "-",
    "@",
    "\uff1d",
    "\uff0b",
    "\uff0d",
    "\uff20",
)  # full-width ones count in some locales


def plain_row(row: Mapping[str, Any]) -> Row:
    """An estimate takes three columns."""
    flat: Row = {}
    for column, value in row.items():
        if isinstance(value, Estimate):
            flat |= {str(column): value.mean, f"{column} low": value.low, f"{column} high": value.high}
        else:
            flat[str(column)] = _plain(value)
    return flat


def columns_of(rows: Iterable[Row]) -> list[str]:
    return list(dict.fromkeys(column for row in rows for column in row))


def as_csv(rows: Sequence[Row]) -> bytes:
    """An empty cell is "not measured"."""
    out, columns = io.StringIO(), columns_of(rows)
    lines: list[Sequence[Value]] = [columns, *([row.get(column) for column in columns] for row in rows)]
    csv.writer(out).writerows(map(_harmless, line) for line in lines)
    return out.getvalue().encode(errors="replace")


def summary_rows(cells: Iterable[Cell]) -> Iterator[Row]:
    for cell in cells:
        for metric, estimate in cell.estimates.items():
            yield {
                **where(cell),
                "metric": metric,
                **msgspec.structs.asdict(estimate),
                "failed_runs": cell.failed,
                **_doubts(cell),
            }


def comparison_rows(cells: Iterable[Cell]) -> Iterator[Row]:
    for cell in cells:
        for metric, difference in cell.differences.items():
            found = {**msgspec.structs.asdict(difference), "significant": difference.significant}
            yield {**where(cell), "metric": metric, "difference": found.pop("mean"), **found, **_doubts(cell)}


def trial_rows(cells: Iterable[Cell]) -> Iterator[Row]:
    for cell in cells:
        for trial in cell.trials:
            own: Row = {
                **where(cell),
                "item": trial.item,
                "repetition": trial.repetition,
                "failure": trial.failure,
            }
            own |= {"trace": trial.trace, "scripted": cell.scripted}
            yield own | {
                f"{name} (metric)" if name in own else name: value for name, value in trial.metrics.items()
            }


def where(cell: Cell) -> Row:
    return {"study": cell.study, "group": cell.group, "scenario": cell.scenario}


def _doubts(cell: Cell) -> Row:
    return {"scripted": cell.scripted, "problems": "; ".join(cell.problems)}


def _plain(value: Any) -> Value:
    value = value.item() if hasattr(value, "item") and not getattr(value, "shape", True) else value  # NumPy's
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, int):
        return int(value)
    if isinstance(value, numbers.Real):
        return float(value) if math.isfinite(value) else None
    return str(value).encode(errors="replace").decode()


def _harmless(value: Value) -> Value:
    """A spreadsheet runs text that starts like a formula, quoted or not. An apostrophe keeps it text."""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, str) and (
        value.lstrip().startswith(_FORMULA) or value.startswith(("\t", "\r", "\n"))
    ):
        return "'" + value
    return value
