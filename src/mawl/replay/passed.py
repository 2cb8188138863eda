"""Rebuilds what an app passed with a turn: `deps`, a context, the scope's values, an answer to a pause.

Only classes that the app has loaded are used, and none of their code runs.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from types import SimpleNamespace
from typing import Any

from mawl.content import is_cut, is_redacted
from mawl.content.typed import TYPE, VALUE
from mawl.gate import tool_state
from mawl.replay.rebuild import Builder
from mawl.replay.writes import _named_once
from mawl.turns import OWN_VALUES, WITHHELD, NotRebuilt, checksum_of


class Passed:
    """Builds one turn's values. `unrecorded` lists the paths at which it has put a stand-in."""

    def __init__(self, stand_in: Callable[[str], object], types: Iterable[object] = ()) -> None:
        self._stand_in, types = stand_in, list(types)
        self._builder = Builder(types, _classes(types))
        self.unrecorded: list[str] = []

    def values(self, recorded: Mapping[str, Any], earlier: Mapping[str, Any], prefix: str = "") -> Any:
        """`earlier` are the last turn's, as its served tools have left them."""
        return {
            name: self._own(name, data)
            if name in OWN_VALUES and not prefix
            else self._value(prefix + name, data, earlier.get(name))
            for name, data in recorded.items()
        }

    def _built(self, data: Any) -> tuple[Any, set[str]]:
        self._builder.unbuilt = set()
        return self._builder.value(data), self._builder.unbuilt

    def _own(self, name: str, data: Any) -> Any:
        value, unbuilt = self._built(data)
        if unbuilt or is_cut(str(data)):
            kinds = sorted(unbuilt - {WITHHELD})
            raise NotRebuilt(
                f"its {name}, which held " + (f"a {kinds[0]}" if kinds else "a file or too much")
            )
        return value

    def _value(self, path: str, data: Any, earlier: Any) -> Any:
        kind, inner = (data.get(TYPE), data.get(VALUE)) if isinstance(data, dict) else (None, None)
        if kind == WITHHELD:
            if inner and inner == checksum_of(earlier):
                return earlier
        elif isinstance(data, dict) and kind is None:
            return self.values(data, earlier if type(earlier) is dict else {}, f"{path}.")
        elif isinstance(inner, dict):
            if (built := self._empty(kind)) is not None:
                before = tool_state.attributes_of(earlier) if type(earlier) is type(built) else {}
                for name, value in self.values(inner, before, f"{path}.").items():
                    with suppress(TypeError):  # its class has slots, and no longer this one
                        tool_state.apply(built, [name], value)
                return built
        else:
            value, unbuilt = self._built(data)
            if not (unbuilt or is_redacted(str(data))):
                return value
        self.unrecorded.append(path)
        return self._stand_in(f"`{path}`")

    def _empty(self, name: object) -> object:
        kind = self._builder._classes.get(str(name))
        if kind is None or not tool_state.holds_data(kind):
            return None
        with suppress(TypeError):  # it is built on a class of C's
            built = SimpleNamespace() if kind is SimpleNamespace else object.__new__(kind)
            if hasattr(kind, "model_fields"):
                object.__setattr__(built, "__pydantic_fields_set__", set(kind.model_fields))
            return built
        return None


def _classes(declared: list[object]) -> Iterator[type]:
    yield from (SimpleNamespace, *_named_once(len(sys.modules)))
    yield from (kind for kind in declared if isinstance(kind, type))
