"""Rebuilds Python objects and exceptions from their recorded JSON.

A name in a trace only ever picks among classes that the live code has named or loaded. Nothing is
imported, and objects get their state back directly, without their constructors and validators.
"""

from __future__ import annotations

import base64
import dataclasses
import datetime
import inspect
import io
import re
import sys
import typing
from collections import Counter, OrderedDict, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from decimal import Decimal
from enum import Enum
from functools import cached_property
from pathlib import Path, PurePosixPath
from types import SimpleNamespace
from typing import Any
from uuid import UUID

import msgspec

from mawl.content.typed import INT_KEYS, PAIRS, PICTURE, TYPE, VALUE
from mawl.replay.records import Error


def _timedelta(text: str) -> datetime.timedelta:
    *days, hours, minutes, seconds = map(float, re.findall(r"-?[\d.]+", text))
    return datetime.timedelta(sum(days), hours=hours, minutes=minutes, seconds=seconds)


def _file(parts: list[Any]) -> io.BytesIO:
    (file := io.BytesIO(parts[0])).seek(parts[1])
    return file


def _picture(png: str) -> object:
    return sys.modules["PIL.Image"].open(io.BytesIO(base64.b64decode(png)), formats=["PNG"]).copy()


_STANDARD: dict[str, Callable[[Any], object]] = {
    **{
        k.__name__: k
        for k in (tuple, set, frozenset, dict, float, deque, Counter, OrderedDict, Decimal, UUID)
    },
    **{k.__name__: k.fromisoformat for k in (datetime.datetime, datetime.date, datetime.time)},
    "timedelta": _timedelta,
    "bytes": lambda text: text.encode("latin-1"),
    "PosixPath": Path,
    "PurePosixPath": PurePosixPath,
    "SimpleNamespace": lambda fields: SimpleNamespace(**fields),
    "BytesIO": _file,
    PICTURE: _picture,
    PAIRS: dict,
    INT_KEYS: lambda pairs: {int(key): value for key, value in pairs.items()},
}


class Builder:
    """Builds with the standard types, and the classes that `sources` lead to through their annotations."""

    def __init__(self, sources: Iterable[object], plain: Iterable[type] = ()) -> None:
        """`plain` are classes of any kind, whose objects get their attributes back."""
        self._sources, self._plain = sources, plain
        self.unbuilt: set[str] = set()  # the classes whose objects were left as plain data

    @cached_property
    def _classes(self) -> dict[str, type]:
        return {kind.__qualname__: kind for kind in (*self._plain, *_classes_in(self._sources))}

    def value(self, data: Any) -> Any:
        if isinstance(data, list):
            return [self.value(item) for item in data]
        if not isinstance(data, dict):
            return data
        if TYPE not in data:
            return self._fields(data)
        name, inner = str(data[TYPE]), data.get(VALUE)
        inner = self._fields(inner) if isinstance(inner, dict) else self.value(inner)
        with suppress(Exception):  # its class is unknown or has changed, or the value was redacted
            return _STANDARD[name](inner) if name in _STANDARD else _instance(self._classes[name], inner)
        self.unbuilt.add(name)
        return inner

    def _fields(self, data: dict[str, Any]) -> dict[str, Any]:
        return {key: self.value(item) for key, item in data.items()}

    def error(self, recorded: Error) -> Exception:
        """Of the recorded class if that is loaded, and else of a namesake with the nearest base that is."""
        state = self.value(recorded.state)
        args, attributes = state if isinstance(state, list) and len(state) == 2 else ([recorded.message], {})
        loaded = {(kind.__module__, kind.__qualname__): kind for kind in _descendants(Exception)}
        module, name = recorded.classes[0]
        parts = {"__module__": module, "__qualname__": name, "__str__": lambda _: recorded.message}
        for position, wanted in enumerate(recorded.classes):
            # A script is `__main__` when it is run, and goes by its file's name when a test imports it.
            moved = (k for (m, n), k in loaded.items() if n == wanted[1] and "__main__" in (m, wanted[0]))
            if base := loaded.get(wanted) or next(moved, None):
                with suppress(Exception):
                    if position == 0 and str(error := _raised(base, args, attributes)) == recorded.message:
                        return error
                with suppress(Exception):
                    namesake = type(name.rpartition(".")[2], (base,), {**parts, "_mawl_namesake": True})
                    return _raised(namesake, args, attributes)
        return Exception(recorded.message)


def _raised(kind: Any, args: Any, attributes: Any) -> Exception:
    builtin = next(base for base in kind.__mro__ if base.__module__ == "builtins" and base is not kind)
    builtin = kind if kind.__module__ == "builtins" else builtin
    error: Exception = builtin.__new__(kind, *args)
    builtin.__init__(error, *args)
    vars(error).update(attributes)
    return error


def _descendants(kind: type) -> Iterator[Any]:
    yield kind
    children: list[type] = type.__subclasses__(kind)
    for child in children:
        if "_mawl_namesake" not in vars(child):
            yield from _descendants(child)


def _instance(kind: Any, state: Any) -> object:
    if issubclass(kind, Enum):
        return kind(state)
    if hasattr(kind, "__pydantic_root_model__"):
        return kind.model_construct(state) if kind.__pydantic_root_model__ else kind.model_construct(**state)
    if issubclass(kind, tuple):
        return tuple.__new__(kind, [state[name] for name in kind._fields])
    if issubclass(kind, msgspec.Struct):
        return kind(**state)
    built = object.__new__(kind)
    for name, value in state.items():
        object.__setattr__(built, name, value)
    return built


def _classes_in(sources: Iterable[object]) -> list[Any]:
    found: list[Any] = []
    pending: list[Any] = list(sources)
    seen: dict[int, object] = {}
    while pending:
        item = pending.pop()
        if id(item) in seen:
            continue
        seen[id(item)] = item
        if origin := typing.get_origin(item):
            pending += [origin, *typing.get_args(item)]
        elif type(item).__name__ == "TypeAliasType":
            pending.append(item.__value__)
        elif typing.is_typeddict(item) or (isinstance(item, type) and hasattr(item, "__required_keys__")):
            pending += _field_types(item)
        elif isinstance(item, type):
            if _is_data(item):
                found.append(item)
                pending += [*_field_types(item), *type.__subclasses__(item)]
        elif callable(item):
            pending += _return_type(item)
    return found


def _is_data(kind: type) -> bool:
    marks = (
        "__pydantic_root_model__",
        "__attrs_attrs__",
        "__struct_fields__",
        "_fields",
        "_value2member_map_",
    )
    is_base = kind.__module__ in ("enum", "msgspec", "pydantic.main")  # of every such class in the process
    return not is_base and (dataclasses.is_dataclass(kind) or any(hasattr(kind, mark) for mark in marks))


def _field_types(kind: Any) -> list[object]:
    if fields := getattr(kind, "__pydantic_fields__", None):
        return [field.annotation for field in fields.values()]
    with suppress(Exception):  # a name that is imported only for type checkers
        return list(typing.get_type_hints(kind).values())
    return list(getattr(kind, "__annotations__", {}).values())


def _return_type(function: Any) -> list[object]:
    with suppress(Exception):
        function = inspect.unwrap(function)
        function = function if inspect.isroutine(function) else type(function).__call__
        alone = SimpleNamespace(__annotations__={"return": function.__annotations__["return"]})
        return list(typing.get_type_hints(alone, function.__globals__).values())
    return []
