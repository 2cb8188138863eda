"""A dataset's items, from YAML, JSON, JSON Lines or a spreadsheet's rows."""

from __future__ import annotations

import io
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import RootModel

from mawl._internal import documents
from mawl._internal.suggestions import nearest
from mawl._internal.syntax import Malformed, spelt
from mawl.errors import MawlError
from mawl.lab.spec import schema, spreadsheets

MAX_BYTES = 100_000_000  # of JSON Lines or a spreadsheet
_SPREADSHEETS = {
    ".csv": ",",
    ".tsv": "\t",
    ".tab": "\t",
    ".txt": "\t",
}  # Excel saves tab-separated text as .txt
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
        document = documents.read(path, _Items, spelling=True)
        return items_of(path, [(document.line((n,)), item) for n, item in enumerate(document.value.root)])
    if suffix not in (".jsonl", ".ndjson", *_SPREADSHEETS):
        raise MawlError(
            f"{path}: a dataset's name must end in .yaml, .json, .jsonl, .csv or .tsv; save a workbook as CSV"
        )
    try:
        text = _text(path)
        rows = _spreadsheet(text, _SPREADSHEETS[suffix]) if suffix in _SPREADSHEETS else _json_lines(text)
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
            yield number, json.loads(line, object_pairs_hook=_distinct, parse_float=spelt)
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


def _spreadsheet(text: str, separator: str) -> Iterator[tuple[int, dict[str, Any]]]:
    """Every value is text, and `overlays` names one file."""
    for line, row in spreadsheets.records(text, _KEYS, separator):
        yield line, {**row, "overlays": [row["overlays"]]} if "overlays" in row else row
