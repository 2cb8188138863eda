"""Reads mappings and objects alike, since a provider's reply comes as either."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from types import FunctionType
from typing import Any

Getter = Callable[[str], Any]
_NOTHING: dict[str, Any] = {}


def field(holder: Any, *path: str) -> Any:
    """The value at a path through mappings and objects alike, or None."""
    for name in path:
        kind: Any = type(holder)
        if kind is dict:
            holder = holder.get(name)
        elif holder is not None:
            holder = _reader(kind, name)(holder, name, None)
    return holder


def data_of(holder: Any) -> Getter:
    """As `field`, for many reads of one holder."""
    kind: Any = type(holder)
    if kind is dict or holder is None:
        data: dict[str, Any] = holder or _NOTHING
    elif _has_only_fields(kind):
        extra = getattr(holder, "__pydantic_extra__", None)
        data = extra | holder.__dict__ if extra else holder.__dict__
    else:
        return functools.partial(field, holder)
    return data.get


def _is_model(kind: type) -> bool:
    return getattr(getattr(kind, "__getattr__", None), "__module__", None) == "pydantic.main"


@functools.lru_cache(4096)
def _has_only_fields(kind: type) -> bool:
    """Whether it is a Pydantic model with no properties or constants of its own."""
    own = (item for base in kind.__mro__ if base.__module__ != "pydantic.main" for item in vars(base).items())
    return _is_model(kind) and all(
        name.startswith(("_", "model_")) or isinstance(value, FunctionType | classmethod | staticmethod)
        for name, value in own
    )


@functools.lru_cache(4096)
def _reader(kind: type, name: str) -> Callable[[Any, str, None], Any]:
    if issubclass(kind, Mapping):
        return lambda mapping, name, _: mapping.get(name)
    is_declared = (
        name.startswith("_") or hasattr(kind, name) or name in getattr(kind, "__pydantic_fields__", ())
    )
    return _of_model if _is_model(kind) and not is_declared else getattr


def _of_model(model: Any, name: str, default: None) -> Any:
    """As `getattr`. Pydantic is slow to say that a field is missing, and most optional ones are."""
    if name in model.__dict__:
        return getattr(model, name)
    return (getattr(model, "__pydantic_extra__", None) or _NOTHING).get(name, default)


def listed(items: Any) -> Sequence[Any]:
    """Only a list or tuple is read: an iterator would be used up before the framework got to it."""
    return items if isinstance(items, (list, tuple)) else ()
