"""The operand of `from` and `not_from`: who may vouch for a value."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import NamedTuple

from mawl._internal.suggestions import suggest
from mawl.policy.globs import covers, matcher
from mawl.policy.request import FACTS
from mawl.policy.spelling import spellings
from mawl.state import Origin

OPERATORS = ("from", "not_from")
PEOPLE = ("user", "system", "approval")
_FORMS = "user, system, approval, context.NAME, {tool: NAME, field: NAME} or {values: [...]}"


class ToolSource(NamedTuple):
    tool: Callable[[str], bool]
    fields: dict[str, Callable[[str], bool]]  # by pattern. With none, any that is not free text


class Sources:
    def __init__(self, operand: object) -> None:
        """Raises ValueError for what is no source, or list of sources."""
        self.people: set[str] = set()
        self.context: list[tuple[str, ...]] = []
        self.tools: list[ToolSource] = []
        self.values: set[str] = set()
        self.tool_names: list[str] = []  # as written
        listed = operand if isinstance(operand, list | tuple) else [operand]
        if not listed:
            raise ValueError(f"takes one or more sources: {_FORMS}")
        for source in listed:
            if isinstance(source, Mapping):
                self._add_mapping(source)
            else:
                self._add_name(source)

    def _add_name(self, source: object) -> None:
        if not isinstance(source, str):
            raise ValueError(f"{source!r} is not a source; write {_FORMS}")
        head, *keys = source.split(".")
        if source in PEOPLE:
            self.people.add(source)
        elif head == "context" and keys and all(keys) and keys[0] not in FACTS:
            self.context.append(tuple(keys))
        elif "," in source or ":" in source:
            raise ValueError(f"{source!r} would be one name; write a list, with a space after each colon")
        else:
            advice = suggest(source, PEOPLE).removesuffix(".")
            raise ValueError(f"{source!r} is not a source; {advice} For a tool, write {{tool: {source}}}")

    def _add_mapping(self, source: Mapping[object, object]) -> None:
        for key in source.keys() - {"tool", "field", "values"}:
            raise ValueError(f"a source has no key {key!r}; {suggest(str(key), ('tool', 'field', 'values'))}")
        if source.keys() == {"values"}:
            for value in _listed(source["values"], "values", (str, int)):
                self.values.update(spellings(value))
        elif "tool" not in source or "values" in source:
            raise ValueError("write {tool: NAME, field: NAME} in braces, and {values: [...]} apart from it")
        else:
            names = _listed(source["tool"], "tool", (str,))
            fields = _listed(source["field"], "field", (str,)) if "field" in source else None
            for name in (*names, *(fields or ())):
                if "," in name or name != name.strip() or not name.isprintable():
                    raise ValueError(f"{name!a} has a comma, a space at one end or an invisible character")
            self.tools.append(ToolSource(matcher(names), {name: matcher(name) for name in fields or ()}))
            self.tool_names += names

    def accepts(self, origin: Origin) -> bool:
        if origin.source != "tool":
            return origin.source in self.people
        return any(
            tool(origin.tool) and (not fields if origin.field is None else covers(fields, origin.field))
            for tool, fields in self.tools
        )


def _listed(given: object, key: str, kinds: tuple[type, ...]) -> list[str]:
    items = given if isinstance(given, list | tuple) else [given]
    if not items or not all(type(item) in kinds and item != "" for item in items):
        raise ValueError(f"{key} takes text or a list of texts, not {given!r}")
    return list(map(str, items))
