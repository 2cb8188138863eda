"""Turn any value into JSON's own types, running as little of the app's code as can be.

State is read from where it is stored, never through a property, an overridden `__iter__` or a
serialiser. The only method of the app's that is called is `__repr__`, on objects of no known kind.
"""

from __future__ import annotations

import datetime
import functools
import math
import os
import re
import types
import weakref
from collections import ChainMap, UserDict, UserList, deque
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from decimal import Decimal
from enum import Enum
from itertools import islice
from operator import itemgetter
from typing import Any

import msgspec

from mawl.content.markers import cut

MAX_DEPTH = 64
MAX_SIZE = 32 * 1024 * 1024  # in characters, with each item counted as ITEM_COST more
ITEM_COST = 128

_MAX_INT_BITS = 2000  # below the lowest limit that an app can set on writing an integer in decimal


def to_plain(value: object) -> Any:
    return Walk().visit(value)


class Walk:
    __slots__ = ("path", "room")

    def __init__(self) -> None:
        self.room = MAX_SIZE
        self.path: set[int] = set()

    def encoded(self, value: object) -> bytes:
        return _canonical(self.visit(value))

    def visit(self, value: Any) -> Any:
        self.room -= ITEM_COST
        kind = type(value)  # not isinstance, which would wake a lazy proxy through its __class__
        if kind is str:
            return self.text(value)
        if kind is int:
            return self.integer(value)
        if value is None or kind is bool or (kind is float and math.isfinite(value)):
            return value
        path, address = self.path, id(value)
        if address in path:
            return "<cycle>"
        if len(path) >= MAX_DEPTH:
            return _unseen("nested too deeply")
        path.add(address)
        try:
            return _reader(kind)(self, value)  # type: ignore[arg-type]
        except Exception:  # a __repr__ that raises, a container that another thread is changing
            return f"<{kind.__qualname__} #{identity(value)}>"
        finally:
            path.discard(address)

    def text(self, value: str) -> str:
        if (size := len(value)) > self.room and size > ITEM_COST:
            # Dropped whole: a cut here, before redaction, could leave half of a secret.
            return _unseen(f"{size} characters")
        self.room -= size
        return value if value.isascii() else value.encode(errors="backslashreplace").decode()

    def binary(self, value: bytes | bytearray | memoryview) -> str:
        # As text rather than base64, so that redaction can read it.
        with memoryview(value) as view:
            if view.nbytes > max(self.room, ITEM_COST):
                return _unseen(f"{view.nbytes} bytes")
            self.room -= view.nbytes
            return view.tobytes().decode(errors="backslashreplace")

    def integer(self, value: int) -> int | str:
        return value if value.bit_length() < _MAX_INT_BITS else self.text(hex(value))

    def items(self, values: Iterable[Any]) -> list[Any]:
        plain = []
        for value in values:
            if self.room < 0:
                plain.append(_unseen("more items"))
                break
            plain.append(self.visit(value))
        return plain

    def unordered(self, values: Iterable[Any]) -> list[Any]:
        return sorted(self.items(values), key=_canonical)

    def pairs(self, pairs: Iterable[tuple[Any, Any]]) -> dict[str, Any]:
        plain: dict[str, Any] = {}
        others = []
        for key, value in list(islice(pairs, max(self.room, 0) // ITEM_COST + 2)):
            if self.room < 0:
                plain[_unseen("more items")] = None
                break
            if type(key) is str:
                plain[self.text(key)] = self.visit(value)
            else:
                name = self.visit(key)
                name = name if type(name) is str else _canonical(name).decode()
                others.append((name, type(key).__name__, self.visit(value)))
        for position, (name, kind, value) in enumerate(others and sorted(others, key=itemgetter(0, 1))):
            plain[f"{name} ({kind} {position})" if name in plain else name] = value  # 1 beside "1"
        return plain

    def fields(self, names: Collection[str], value: object) -> dict[str, Any]:
        stored = _stored(value)
        for name in names:
            slot = None if name in stored else getattr(type(value), name, None)
            if type(slot) is types.MemberDescriptorType:
                with suppress(AttributeError):  # never assigned
                    stored = {**stored, name: slot.__get__(value)}
        return self.pairs((name, stored[name]) for name in names if name in stored)

    def model(self, value: Any) -> Any:
        stored = _stored(value)
        if type(value).__pydantic_root_model__:
            return self.visit(stored["root"])
        declared = type(value).__pydantic_fields__  # a cached property is stored beside the fields
        if not stored.keys() <= declared.keys():
            stored = {name: item for name, item in stored.items() if name in declared}
        return self.pairs((stored | (value.__pydantic_extra__ or {})).items())

    def error(self, value: BaseException) -> dict[str, Any]:
        return self.pairs([*_stored(value).items(), ("type", type(value).__qualname__), ("args", value.args)])

    def opaque(self, value: object) -> str:
        """Its repr alone if that can be trusted to tell two values apart, and else its identity too."""
        kind: Any = type(value)
        by_value = kind.__eq__ is not object.__eq__
        # The repr of something lazy, such as a query set, may run it.
        lazy = hasattr(kind, "__next__") or hasattr(kind, "__anext__")
        lazy = lazy or (not by_value and (hasattr(kind, "__iter__") or hasattr(kind, "__aiter__")))
        if lazy or kind.__repr__ is object.__repr__:
            return f"<{kind.__qualname__} #{identity(value)}>"
        shown = self.text(str.__str__(repr(value)))
        if by_value and "(" in shown and not any(gap in shown for gap in ("...", "***", " at 0x", "()")):
            return shown
        return f"{shown} #{identity(value)}"


_Reader = Callable[[Walk, Any], Any]
_canonical = msgspec.json.Encoder(order="sorted").encode


def _real(value: float) -> float | str:
    if math.isfinite(value):
        return value
    return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"


def _decimal(walk: Walk, value: Decimal) -> msgspec.Raw | str:
    """A JSON number with all of its digits, so that a rule reads the same amount live and from a trace."""
    if not value.is_finite() or abs(value.adjusted()) > 300:
        return walk.text(Decimal.__str__(value))
    digits = Decimal.__format__(value, "f")
    walk.room -= len(digits)
    return msgspec.Raw(digits.rstrip("0").rstrip(".") if "." in digits else digits)


def _stored(value: object) -> dict[str, Any]:
    try:
        stored: dict[str, Any] = object.__getattribute__(value, "__dict__")
    except AttributeError:
        return {}
    return stored


# The first base that fits is used, so an IntEnum is an enum and a datetime is not a date.
_READERS: dict[type, _Reader] = {
    Enum: lambda walk, value: walk.visit(value._value_),
    float: lambda walk, value: _real(float.__float__(value)),
    dict: lambda walk, value: walk.pairs(dict.items(value)),
    list: lambda walk, value: walk.items(list.__iter__(value)),
    tuple: lambda walk, value: walk.items(tuple.__iter__(value)),
    deque: lambda walk, value: walk.items(deque.__iter__(value)),
    set: lambda walk, value: walk.unordered(set.__iter__(value)),
    frozenset: lambda walk, value: walk.unordered(frozenset.__iter__(value)),
    str: lambda walk, value: walk.text(str.__str__(value)),
    int: lambda walk, value: walk.integer(int.__int__(value)),
    **dict.fromkeys((bytes, bytearray, memoryview), lambda walk, value: walk.binary(value)),
    Decimal: _decimal,
    datetime.datetime: lambda walk, value: datetime.datetime.isoformat(value),
    datetime.date: lambda walk, value: datetime.date.isoformat(value),
    datetime.time: lambda walk, value: datetime.time.isoformat(value),
    datetime.timedelta: lambda walk, value: datetime.timedelta.__str__(value),
    types.MappingProxyType: lambda walk, value: walk.pairs(value.items()),
    types.SimpleNamespace: lambda walk, value: walk.pairs(_stored(value).items()),
    ChainMap: lambda walk, value: walk.pairs(value.items()),
    UserDict: lambda walk, value: walk.visit(value.data),
    UserList: lambda walk, value: walk.visit(value.data),
    type({}.keys()): Walk.unordered,
    type({}.values()): Walk.items,
    type({}.items()): Walk.unordered,
    BaseException: Walk.error,
}

# Classes whose str is their value, by name so that their modules need not be imported.
_SPELLED = frozenset(
    {"UUID", "PurePath", "Fraction", "complex", "_IPAddressBase", "_BaseUrl", "_BaseMultiHostUrl", "Url"}
)
_SPELLED_IN = ("uuid", "pathlib", "fractions", "builtins", "ipaddress", "pydantic")


@functools.lru_cache(maxsize=1024)
def _reader(kind: Any) -> _Reader:
    if (names := _field_names(kind)) is not None:
        if issubclass(kind, tuple):
            return lambda walk, value: walk.pairs(zip(names, tuple.__iter__(value), strict=True))
        return lambda walk, value: walk.fields(names, value)
    for base, reader in _READERS.items():
        if base in kind.__mro__:
            return reader
    if hasattr(kind, "__pydantic_root_model__"):
        return Walk.model
    if any(base.__name__ in _SPELLED and base.__module__.startswith(_SPELLED_IN) for base in kind.__mro__):
        return lambda walk, value: walk.text(str(value))
    return lambda walk, value: walk.opaque(value)


def _field_names(kind: Any) -> Collection[str] | None:
    """The fields of a dataclass, an attrs class, a msgspec struct or a named tuple."""
    if issubclass(kind, Enum):
        return None
    if issubclass(kind, tuple):
        return getattr(kind, "_fields", None)
    if hasattr(kind, "__attrs_attrs__"):
        return [field.name for field in kind.__attrs_attrs__]
    return getattr(kind, "__dataclass_fields__", getattr(kind, "__struct_fields__", None))


_identities: dict[int, tuple[weakref.ref[Any], str]] = {}


def reads_alike(first: bytes, second: bytes) -> bool:
    """Whether two encodings differ at most in the tags of opaque objects, some of which cannot keep one."""
    tag = rb' #[0-9a-f]{12}>"'
    return first == second or re.sub(tag, b"", first) == re.sub(tag, b"", second)


def identity(value: object) -> str:
    """A tag that an object keeps for life. `id` would not do: the next object often gets the same one."""
    address = id(value)
    if (known := _identities.get(address)) and known[0]() is value:
        return known[1]
    tag = os.urandom(6).hex()
    forget = _identities.pop
    with suppress(TypeError):  # with no weak reference to be had, it gets a new tag each time
        _identities[address] = weakref.ref(value, lambda _: forget(address, None)), tag
    return tag


def _unseen(what: str) -> str:
    """Stands for what was not read, and so must never look equal to anything."""
    return cut(f"{what} #{os.urandom(6).hex()}")
