"""The values of a tool's result, by the name of the field that holds them.

It works on whole columns, so that the loops over a table's rows run in C.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, repeat
from operator import itemgetter
from typing import Any, Literal, NamedTuple

import msgspec

from mawl.content import encode
from mawl.content.plain import MAX_DEPTH
from mawl.policy.provenance import vocabulary
from mawl.policy.spelling import LONGEST_VALUE

Inside = Literal["", "text", "sender"]  # what the name of a record around a field says of it
MOST_ROWS = 10_000  # values of one field
_MOST_ITEMS = 500_000  # of a whole result
_SENTENCE = 12  # spaces
_PLAIN = frozenset({str, int, float, bool, type(None), dict, list})


class Field(NamedTuple):
    name: str  # empty for the result itself, or its items
    values: list[str]
    inside: Inside
    has_sentences: bool

    @property
    def is_free_text(self) -> bool:
        role = vocabulary.role_of(self.name)
        if self.inside == "sender" or (self.inside == "text" and role != "target"):  # a message has an id
            return True
        return self.has_sentences or role == "text" or vocabulary.is_sender(self.name)


def fields_of(result: object) -> Iterator[Field]:
    """Those with text or whole numbers, at any depth."""
    records: dict[Inside, list[Any]] = {"": [result], "text": [], "sender": []}
    for inside in records:
        yield from _walk(inside, records)


def _walk(inside: Inside, later: dict[Inside, list[Any]]) -> Iterator[Field]:
    level, room = {"": later[inside]}, _MOST_ITEMS
    for _ in range(MAX_DEPTH):
        rows: list[dict[Any, Any]] = []
        lists: dict[str, list[Any]] = {}
        for name, column in level.items():
            if (room := room - len(column := column[:MOST_ROWS])) < 0:
                return
            for kind, items in _by_type(column).items():
                if kind is str:
                    yield _texts(name, items, inside)
                elif kind is int:
                    yield Field(name, _numbers(items), inside, False)
                elif kind is list:
                    lists[name] = list(chain.from_iterable(map(itemgetter(slice(MOST_ROWS)), items)))
                elif kind is dict:
                    (rows if (within := _inside(name, inside)) == inside else later[within]).extend(items)
        level = _columns(rows[:MOST_ROWS])
        for name, column in lists.items():
            level[name] = level.get(name, []) + column
        if not level:
            return


def _inside(name: str, outer: Inside) -> Inside:
    if outer == "sender" or vocabulary.is_sender(name):
        return "sender"
    return "text" if vocabulary.is_one_text(name) else outer


def _by_type(column: list[Any]) -> dict[type, list[Any]]:
    kinds = set(map(type, column))
    if not kinds <= _PLAIN:  # as a trace would have them
        kinds = set(map(type, column := msgspec.json.decode(encode(column))))
    if len(kinds) == 1:
        return {kinds.pop(): column}
    return {kind: [item for item in column if type(item) is kind] for kind in kinds}


def _texts(name: str, texts: list[str], inside: Inside) -> Field:
    longest = max(map(len, texts))
    is_prose = longest > 4 * _SENTENCE and max(map(str.count, texts, repeat(" "))) >= _SENTENCE
    short = texts if longest <= LONGEST_VALUE else [text for text in texts if len(text) <= LONGEST_VALUE]
    return Field(name, short, inside, is_prose)


def _numbers(numbers: list[int]) -> list[str]:
    with suppress(ValueError):  # one has more digits than Python will write
        return repr(numbers)[1:-1].split(", ")
    return []


def _columns(rows: list[dict[Any, Any]]) -> dict[str, list[Any]]:
    if len(rows) > 1 and sum(map(len, rows)) == len(rows) * len(rows[0]):
        with suppress(KeyError):
            return {str(key): list(map(itemgetter(key), rows)) for key in rows[0]}
    columns = defaultdict(list)
    for key, value in chain.from_iterable(map(dict.items, rows)):
        columns[str(key)].append(value)
    return columns
