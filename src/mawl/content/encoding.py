"""Any value as canonical JSON."""

from __future__ import annotations

from collections.abc import Iterator
from gc import get_referents
from itertools import chain
from math import isfinite
from operator import length_hint
from typing import Any

import msgspec

from mawl.content.plain import ITEM_COST, MAX_DEPTH, MAX_SIZE, to_plain

_write = msgspec.json.Encoder(order="sorted").encode

_JSON_TYPES = frozenset({str, int, float, bool, type(None), list, tuple, dict})
_CONTAINERS = frozenset({list, tuple, dict})
_SIZED = _CONTAINERS | {str}
_SHORT = MAX_DEPTH - 1  # items in all, which so cannot nest too deeply


def encode(value: object) -> bytes:
    """Canonical JSON: equal values give equal bytes. It never raises, and its work is bounded."""
    try:
        if len(value) < MAX_SIZE if type(value) is str else _is_plain(value):
            return _write(value)
    except (TypeError, ValueError, RuntimeError):  # a key that is no string, a lone surrogate, a vast integer
        pass
    return _write(to_plain(value))


def strings(value: object) -> Iterator[str]:
    """The texts that `encode` would write for a value, in order, without the keys."""
    pending = [to_plain(value)]
    while pending:
        item = pending.pop()
        if type(item) is str:
            yield item
        elif type(item) is list:
            pending.extend(reversed(item))
        elif type(item) is dict:
            pending.extend(reversed(item.values()))


def _is_plain(value: Any) -> bool:
    """Whether msgspec can be given the value as it is: JSON's own types, finite, and within the limits.

    msgspec itself writes NaN as null and has no limit on size, so it cannot just be tried.
    """
    kind = type(value)
    # The usual arguments and messages are small, and for those a loop is quickest.
    pending = [value if kind is dict or kind is list else (value,)]
    room = _SHORT - len(pending[0])
    for container in pending:
        if room < 0:
            return _levels_are_plain([value])
        for item in container.values() if type(container) is dict else container:
            kind = type(item)
            if kind is str:
                if len(item) > MAX_SIZE // _SHORT:
                    return _levels_are_plain([value])
            elif kind is dict or kind is list or kind is tuple:
                pending.append(item)
                room -= len(item)
            elif not (kind is int or kind is bool or item is None or (kind is float and isfinite(item))):
                return False
    return True


def _levels_are_plain(level: list[Any]) -> bool:
    """Check one level of nesting at a time, so that every loop over items runs in C."""
    room = MAX_SIZE
    for _ in range(MAX_DEPTH):
        kinds = set(map(type, level))
        if not kinds <= _JSON_TYPES:
            return False
        if float in kinds and not isfinite(sum(filter(float.__instancecheck__, level))):
            return False
        if kinds <= _SIZED:
            lengths = sum(map(len, level))
        elif kinds.isdisjoint(_CONTAINERS):
            lengths = sum(map(len, filter(str.__instancecheck__, level)))
        else:
            lengths = sum(map(length_hint, level))
        room -= ITEM_COST * len(level) + lengths
        if dict in kinds and len(level) > _SHORT:  # one long key, shared by many rows, is written many times
            room -= sum(map(len, chain.from_iterable(filter(dict.__instancecheck__, level))))
        if room < 0:
            return False
        if kinds.isdisjoint(_CONTAINERS):
            return True
        if lengths * ITEM_COST > room and _children(level) * ITEM_COST > room:
            return False
        level = get_referents(*level)  # the items of the lists and tuples, and the values of the dicts
    return False


def _children(level: list[Any]) -> int:
    return sum(len(item) for item in level if type(item) in _CONTAINERS)
