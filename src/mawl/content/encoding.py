"""Any value as canonical JSON."""

from __future__ import annotations

from collections.abc import Iterator
from gc import get_referents
from math import isfinite
from typing import Any

import msgspec

from mawl.content.plain import ITEM_COST, MAX_DEPTH, MAX_SIZE, to_plain

_write = msgspec.json.Encoder(order="sorted").encode
_SHORT = MAX_DEPTH - 1  # items in all, which so cannot nest too deeply


def encode(value: object) -> bytes:
    """Canonical JSON: equal values give equal bytes. It never raises, and its work is bounded."""
    return encode_if_plain(value) or _write(to_plain(value))


def encode_if_plain(value: object) -> bytes | None:
    try:
        if len(value) < MAX_SIZE if type(value) is str else _is_plain(value):
            return _write(value)
    except (TypeError, ValueError, RuntimeError):  # a key that is no string, a lone surrogate, a vast integer
        pass
    return None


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


def _levels_are_plain(items: list[Any]) -> bool:
    """Check one level of nesting at a time, so that containers are measured and opened in C."""
    room = MAX_SIZE
    for _ in range(MAX_DEPTH):
        dicts, lists = [], []
        for item in items:
            kind = type(item)
            if kind is str:
                room -= len(item)
            elif kind is dict:
                dicts.append(item)
            elif kind is list or kind is tuple:
                lists.append(item)
            elif not (kind is int or kind is bool or item is None or (kind is float and isfinite(item))):
                return False
        members = sum(map(len, dicts))
        room -= ITEM_COST * (members + sum(map(len, lists)))
        if room < 0 or not (dicts or lists):
            return room >= ITEM_COST
        room -= members * max(map(len, set().union(*dicts)), default=0)  # rows share their keys
        items = get_referents(*dicts, *lists)  # the values of the dicts, and the items of the others
    return False
