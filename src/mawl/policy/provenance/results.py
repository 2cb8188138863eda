"""The values of a tool's result, by the name of the field that holds them.

It works on whole columns, so that the loops over a table's rows run in C.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, repeat
from operator import itemgetter
from typing import Any, NamedTuple

from mawl.content.plain import MAX_DEPTH, to_plain
from mawl.policy.provenance import vocabulary
from mawl.policy.spelling import LONGEST_VALUE

MOST_ROWS = 10_000  # values of one field
_MOST_ITEMS = 500_000  # of a whole result
_SENTENCE = 12  # spaces
_PLAIN = frozenset({str, int, float, bool, type(None), dict, list})


class Field(NamedTuple):
    name: str  # empty for the result itself, or its items
    values: list[str]
    by_sender: bool  # it is inside a field that says who wrote a message
    has_sentences: bool

    @property
    def is_free_text(self) -> bool:
        name = self.name
        return (
            self.by_sender
            or self.has_sentences
            or vocabulary.role_of(name) == "text"
            or vocabulary.is_sender(name)
        )


def fields_of(result: object) -> Iterator[Field]:
    """Those with text or whole numbers, at any depth."""
    senders: list[Any] = []
    yield from _walk({"": [result]}, senders, by_sender=False)
    yield from _walk({"": senders}, [], by_sender=True)


def _walk(level: dict[str, list[Any]], senders: list[Any], *, by_sender: bool) -> Iterator[Field]:
    room = _MOST_ITEMS
    for _ in range(MAX_DEPTH):
        rows: list[dict[Any, Any]] = []
        lists: dict[str, list[Any]] = {}
        for name, column in level.items():
            del column[MOST_ROWS:]
            if (room := room - len(column)) < 0:
                return
            kinds = set(map(type, column))
            if not kinds <= _PLAIN:
                kinds = set(map(type, column := list(map(to_plain, column))))
            for kind in kinds & {str, int, dict, list}:
                items: list[Any] = (
                    column if len(kinds) == 1 else [item for item in column if type(item) is kind]
                )
                if kind is str:
                    yield _texts(name, items, by_sender)
                elif kind is int:
                    yield Field(name, _numbers(items), by_sender, False)
                elif kind is list:
                    lists[name] = list(chain.from_iterable(map(itemgetter(slice(MOST_ROWS)), items)))
                else:
                    (senders if not by_sender and vocabulary.is_sender(name) else rows).extend(items)
        level = _columns(rows[:MOST_ROWS])
        for name, column in lists.items():
            level[name] = level.get(name, []) + column
        if not level:
            return


def _texts(name: str, texts: list[str], by_sender: bool) -> Field:
    longest = max(map(len, texts))
    is_prose = longest > 4 * _SENTENCE and max(map(str.count, texts, repeat(" "))) >= _SENTENCE
    short = texts if longest <= LONGEST_VALUE else [text for text in texts if len(text) <= LONGEST_VALUE]
    return Field(name, short, by_sender, is_prose)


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
