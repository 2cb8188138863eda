"""Reads mappings and objects alike, since a provider's reply comes as either."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any


def field(holder: Any, *path: str) -> Any:
    """The value at a path through mappings and objects alike, or None."""
    for name in path:
        kind: Any = type(holder)
        if kind is dict:
            holder = holder.get(name)
        elif holder is not None:
            holder = _reader(kind, name)(holder, name, None)
    return holder


@functools.lru_cache(4096)
def _reader(kind: type, name: str) -> Callable[[Any, str, None], Any]:
    if issubclass(kind, Mapping):
        return lambda mapping, name, _: mapping.get(name)
    is_model = getattr(getattr(kind, "__getattr__", None), "__module__", None) == "pydantic.main"
    return _of_model if is_model and not name.startswith("_") and not hasattr(kind, name) else getattr


def _of_model(model: Any, name: str, default: None) -> Any:
    """As `getattr`. Pydantic is slow to say that a field is missing, and most optional ones are."""
    if name in model.__dict__:
        return getattr(model, name)
    return (getattr(model, "__pydantic_extra__", None) or {}).get(name, default)


def listed(items: Any) -> Sequence[Any]:
    """Only a list or tuple is read: an iterator would be used up before the framework got to it."""
    return items if isinstance(items, (list, tuple)) else ()
