"""A dataset's items, from YAML, JSON, JSON Lines or CSV."""

from __future__ import annotations

import csv
import io
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import RootModel

from mawl._internal import documents
from mawl._internal.suggestions import nearest
from mawl._internal.syntax import Malformed
from mawl.errors import MawlError
from mawl.lab.spec import schema

MAX_BYTES = 100_000_000  # of JSON Lines or CSV
_KEYS = ("id", "input", "expected", "overlays")


@dataclass(frozen=True)
class Item:
    """One case. `fields` has its keys other than these and `overlays`."""

    id: str
    input: Any
    expected: Any = None
    fields: Mapping[str, Any] = field(default_factory=dict)
    overlays: schema.Stack = field(default_factory=list, repr=False)
    source: Path = field(default=Path(), repr=False)  # the file, from whose folder its overlays are named
    line: int = field(default=1, repr=False)

    @property
    def place(self) -> str:
        return f"{self.source}:{self.line}"


class _Items(RootModel[list[schema.Item]]):
    pass


def read(path: Path) -> list[Item]:
    suffix = path.suffix.lower()
    if suffix in (".yaml", ".yml", ".json"):
        document = documents.read(path, _Items)
        return items_of(path, [(document.line((n,)), item) for n, item in enumerate(document.value.root)])
    if suffix not in (".jsonl", ".ndjson", ".csv"):
        raise MawlError(f"{path}: a dataset's name must end in .yaml, .json, .jsonl or .csv")
    try:
        text = _text(path)
        rows = _csv(text) if suffix == ".csv" else _json_lines(text)
        return items_of(path, [(line, _checked(row, line)) for line, row in rows])
    except Malformed as problem:
        raise MawlError(f"{path}:{problem.line}: {problem}") from None


def items_of(source: Path, written: list[tuple[int, schema.Item]]) -> list[Item]:
    """Builds the items from each one's line number and keys."""
    items: dict[str, Item] = {}
    for position, (line, given) in enumerate(written, 1):
        name, fields = str(position if given.id is None else given.id), given.model_extra or {}
        if name in items:
            raise MawlError(
                f"{source}:{line}: the id {name!r} is also that of the item on line {items[name].line}"
            )
        for key in fields:
            near = nearest(key, set(_KEYS) - given.model_fields_set, cutoff=0.85)
            if near:
                raise MawlError(
                    f"{source}:{line}: the key {key!r} is too like {near!r}; correct or rename it"
                )
        items[name] = Item(name, given.input, given.expected, fields, given.overlays, source, line)
    lacking = [item for item in items.values() if item.input is None]
    if 0 < len(lacking) < len(items):
        raise MawlError(f"{lacking[0].place}: this item has no input, though others do")
    if not items:
        raise MawlError(f"{source}:1: the dataset has no items")
    return list(items.values())


def _text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise MawlError(f"{path}: {error.strerror}") from None
    if len(data) > MAX_BYTES:
        raise MawlError(f"{path}: the file is over the limit of {MAX_BYTES:,} bytes")
    return documents.decode(data)


def _checked(row: Any, line: int) -> schema.Item:
    if not isinstance(row, dict):
        raise Malformed("an item must be a JSON object, on one line", line)
    try:
        return documents.validate(row, schema.Item)
    except Malformed as problem:
        raise Malformed(str(problem), line) from None


def _json_lines(text: str) -> Iterator[tuple[int, Any]]:
    for number, line in enumerate(io.StringIO(text, newline=None), 1):
        if not line.strip():
            continue
        try:
            yield number, json.loads(line, object_pairs_hook=_distinct)
        except json.JSONDecodeError as error:
            raise Malformed(f"not JSON ({error.msg}); each line must hold one whole item", number) from None
        except RecursionError:
            raise Malformed("the item is nested too deeply", number) from None
        except ValueError as error:
            raise Malformed(str(error), number) from None


def _distinct(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    keys = [key for key, _ in pairs]
    if len(set(keys)) < len(keys):
        raise ValueError(f"the key {next(key for key in keys if keys.count(key) > 1)!r} is written twice")
    return dict(pairs)


def _csv(text: str) -> Iterator[tuple[int, dict[str, Any]]]:
    """Every value is text. An empty cell is no value, and `overlays` names one file."""
    rows = _rows(text)
    line, header = next(rows, (1, []))
    names = [name.casefold() if name.casefold() in _KEYS else name for name in header]
    if twice := [name for name in names if name and names.count(name) > 1]:
        raise Malformed(f"two columns are named {twice[0]!r}", line)
    if header and not set(_KEYS) & set(names):
        raise Malformed(
            "the file must start with the names of its columns, such as id, input and expected", line
        )
    for line, cells in rows:
        if any(cell and not "".join(names[n : n + 1]) for n, cell in enumerate(cells)):
            raise Malformed(
                "a value stands in a column with no name; text that holds the separator needs quotes", line
            )
        row: dict[str, Any] = {name: cell for name, cell in zip(names, cells, strict=False) if cell}
        yield line, {**row, "overlays": [row["overlays"]]} if "overlays" in row else row


def _rows(text: str) -> Iterator[tuple[int, list[str]]]:
    # Spreadsheets save with any of these, and the names of the columns hold none.
    mark = max(",;\t", key=text.lstrip().partition("\n")[0].count)
    lines, line = io.StringIO(text, newline=None), 1
    reader = csv.reader(lines, delimiter=mark, strict=True, skipinitialspace=True)
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise Malformed(f"not valid CSV ({error}); check this row's quotes", line) from None
