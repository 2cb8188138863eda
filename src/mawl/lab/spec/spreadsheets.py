"""The rows of a CSV or tab-separated file, as spreadsheets save them."""

from __future__ import annotations

import csv
import io
import itertools
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress

from mawl._internal.syntax import Malformed

_SEPARATORS = ",;\t|"
_DECLARED = re.compile(r'"?sep=(.)"?[,;\t ]*(?=[\r\n])', re.IGNORECASE)  # a first line, meant for Excel
_KEPT_AS_TEXT = re.compile(r'="([^"]*)"')  # how exporters stop Excel from making 3.1 of 3.10
# Google Sheets quotes nothing in a tab-separated file. No quoted file has a cell such as: "Hello" he said
_UNQUOTED = re.compile(r'(?:^|\t)"[^"\t\r\n]+" *[^"\s]')
_TOP = 20  # rows among which the names of the columns are looked for

Row = tuple[int, list[str]]  # its first line, and its cells


def records(text: str, known: Collection[str], usual: str) -> list[tuple[int, dict[str, str]]]:
    """Each row's line, and its filled cells by column. `known` names columns, of which it must have one.

    The `usual` separator is taken if the names show none, as when there is one column.
    """
    limit = csv.field_size_limit(max(len(text), csv.field_size_limit()))
    try:
        return list(_records(text, known, usual + _SEPARATORS.replace(usual, "")))
    finally:
        csv.field_size_limit(limit)


def _records(text: str, known: Collection[str], separators: str) -> Iterator[tuple[int, dict[str, str]]]:
    if declared := _DECLARED.match(text):
        separators, text = declared[1], text[declared.end() :]
    if not text.strip():
        return
    separator, (start, header) = _header(text, separators, known)
    names = [name.casefold() if name.casefold() in known else name for name in header]
    if twice := [name for name in names if name and names.count(name) > 1]:
        raise Malformed(f"two columns are named {twice[0]!r}", start)
    lines = list(io.StringIO(text, newline=None))[start - 1 :]
    quotes = None if separator == "\t" and any(map(_UNQUOTED.search, lines)) else '"'
    for line, cells in itertools.islice(_rows(lines, separator, start, quotes=quotes), 1, None):
        if cells == header and sum(map(bool, cells)) > 1:  # repeated, as where two files were joined
            continue
        if any(cell and not "".join(names[n : n + 1]) for n, cell in enumerate(cells)):
            raise Malformed(
                "a value stands in a column with no name; text that holds the separator needs quotes", line
            )
        yield line, {name: cell for name, cell in zip(names, cells, strict=False) if cell}


def _header(text: str, separators: str, known: Collection[str]) -> tuple[str, Row]:
    """The separator, and the first row with the most known names. What is above that row is a title."""
    found = []
    for separator in separators:
        above = 0  # the most cells that an earlier row fills
        with suppress(Malformed):
            for line, cells in itertools.islice(
                _rows(io.StringIO(text, newline=None), separator, strict=False), _TOP
            ):
                named, filled = len({cell.casefold() for cell in cells} & set(known)), sum(map(bool, cells))
                # One name may be a word of the data, so the rows above it must look like no data.
                if named > 1 or (named and (above < filled or above <= 1)):
                    found.append(((named, -line, filled), separator, (line, cells)))
                above = max(above, filled)
    if not found:
        raise Malformed("no row at the top has the names of the columns, such as id, input and expected", 1)
    (*_, width), separator, header = max(found, key=lambda candidate: candidate[0])
    first = next(row for (*_, filled), its, row in found if its == separator and filled >= width)
    if first is not header:
        raise Malformed(f"this row and line {header[0]} could both name the columns; remove one", first[0])
    return separator, header


def _rows(
    lines: Iterable[str], separator: str, start: int = 1, *, strict: bool = True, quotes: str | None = '"'
) -> Iterator[Row]:
    """Those that are not empty. `start` is the number of the first line."""
    line = start
    try:
        reader = csv.reader(
            lines, delimiter=separator, quotechar=quotes, strict=strict, skipinitialspace=True
        )
        for row in reader:
            if any(cells := [_value(cell.strip()) for cell in row]):
                yield line, cells
            line = start + reader.line_num
    except (csv.Error, ValueError) as error:
        raise Malformed(f"not valid CSV ({error}); check this row's quotes", line) from None


def _value(cell: str) -> str:
    return found[1] if (found := _KEPT_AS_TEXT.fullmatch(cell)) else cell
