"""Reads mappings and objects alike, since a provider's reply comes as either."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any


def field(holder: Any, *path: str) -> Any:
    for name in path:
        kind: Any = type(holder)
        holder = holder.get(name) if kind is dict or _is_mapping(kind) else getattr(holder, name, None)
    return holder


@functools.lru_cache(1024)
def _is_mapping(kind: type) -> bool:
    return issubclass(kind, Mapping)


def listed(items: Any) -> Sequence[Any]:
    """Only a list or tuple is read: an iterator would be used up before the framework got to it."""
    return items if isinstance(items, list | tuple) else ()
