"""The names of this process's tools that pass the gate. A request for another is decided at the reply."""

from __future__ import annotations

import gc
from collections.abc import Callable
from typing import Any

from mawl._internal.diagnostics import contained
from mawl.patching import Patcher

NameOf = Callable[[Any], object]
_MOST = 100_000

names: set[str] = set()
_schemas: set[str] = set()
_unsearched: dict[type, NameOf] = {}  # classes that may have had instances before they were watched


def note(name: object) -> None:
    if isinstance(name, str) and len(names) < _MOST and name not in _schemas:
        names.add(name)


def note_schema(name: object) -> None:
    """A model is offered this name as something that cannot run. A tool that shares it proves nothing."""
    if isinstance(name, str) and len(_schemas) < _MOST:
        _schemas.add(name)
        names.discard(name)


def watch(patch: Patcher, kind: type, name_of: NameOf) -> None:
    """Note the name of each instance of a framework's class of tools."""

    def made(wrapped: Callable[..., None], tool: object, args: Any, kwargs: Any) -> None:
        wrapped(*args, **kwargs)
        note(name_of(tool))

    patch.wrap(f"{kind.__module__}:{kind.__qualname__}.__init__", made)
    _unsearched[kind] = name_of


def includes(name: str) -> bool:
    while name not in names and _unsearched:
        # An app may make its tools before it calls `instrument()`, and nothing else leads to those.
        kind, name_of = _unsearched.popitem()
        with contained("looking for tools"):
            found = gc.get_objects()
            kinds = {one for one in set(map(type, found)) if kind in one.__mro__}
            for tool in (one for one in found if type(one) in kinds):
                note(name_of(tool))
    return name in names
