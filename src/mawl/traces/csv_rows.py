"""CSV, as Langfuse and ClickHouse export it and as pandas saves the data frames of Phoenix and MLflow."""

from __future__ import annotations

import ast
import csv
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import msgspec

from mawl.traces.formats import records
from mawl.traces.source import MAX_DOCUMENT
from mawl.traces.splitting import Piece

_HEADER = re.compile(rb'(?:\xef\xbb\xbf)?([\w.,;\t" -]+)\r?\n')
# Columns whose cells are lists or mappings. Those of others stay text, though they may look the same.
_NESTED = re.compile(r"events.*|\w*attributes|attributes\.(?!.*\.value$).*|spans", re.IGNORECASE)


def delimiter(head: bytes) -> str | None:
    """`None` unless a file that starts so is a table of spans."""
    if match := _HEADER.match(head):
        header = match[1].decode()
        found = max(",;\t", key=header.count)
        columns = [name.strip('" ') for name in header.split(found)]
        if records.is_span(dict.fromkeys(columns)) or {"trace_id", "spans"}.issubset(columns):
            return found
    return None


def split(chunks: Iterator[bytes], delimiter: str, check_size: Callable[[int], None]) -> Iterator[Piece]:
    """Each row as a JSON document."""
    csv.field_size_limit(MAX_DOCUMENT)
    unfinished, held = bytearray(), 0  # a line, and the bytes of a row

    def lines() -> Iterator[str]:
        nonlocal held
        for chunk in chunks:
            for part in chunk.splitlines(keepends=True):
                unfinished.extend(part)
                check_size(held := held + len(part))
                if part.endswith(b"\n"):
                    yield unfinished.decode("utf-8-sig")
                    unfinished.clear()
        yield unfinished.decode()

    rows = csv.reader(lines(), delimiter=delimiter, skipinitialspace=True, strict=True)
    columns = [name.strip() for name in next(rows)]
    nested = [_NESTED.fullmatch(name) for name in columns]
    while True:
        line, held = rows.line_num + 1, 0
        try:
            row = next(rows)
        except StopIteration:
            return
        except (csv.Error, UnicodeError):
            raise ValueError(f"the row at line {line} is cut short, or is not CSV in UTF-8") from None
        if len(row) == len(columns) and any(row):
            cells = (
                _parsed(cell) if inner else cell or None for cell, inner in zip(row, nested, strict=True)
            )
            yield Piece(line, msgspec.json.encode(dict(zip(columns, cells, strict=True)), enc_hook=str))
        elif any(row):
            yield Piece(line, b"", "the row is cut short, or has other columns than the header")


def _parsed(cell: str) -> Any:
    """pandas writes a list or a mapping as Python prints it."""
    for parse in (msgspec.json.decode, ast.literal_eval) if cell.startswith(("{", "[")) else ():
        with suppress(msgspec.DecodeError, ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return parse(cell)
    return cell or None
