"""A tool's arguments as its server will read them, as far as the tool's JSON schema tells."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Mapping
from typing import Any

from mawl.gate import Uncertain
from mawl_instrumentations.mcp.wire import Json, mapping

_TYPES = {dict: "object", list: "array", str: "string", type(None): "null"}
_COMBINING = frozenset({"allOf", "anyOf", "oneOf", "$ref"})
_MOST_STEPS = 20_000  # a schema is the server's word, and may refer to itself without end


def as_received(arguments: Json, schema: object) -> Mapping[str, object]:
    """With defaults, and with JSON text parsed. Without a `schema`, the tool is not listed."""
    try:
        received = _Reader(schema).members(arguments, [mapping(schema)], outermost=True)
    except RecursionError:
        return Uncertain(arguments, arguments.keys(), incomplete=True)
    return received if schema else Uncertain(received, _unknown(received), incomplete=True)


class _Reader:
    def __init__(self, root: object) -> None:
        self._root, self._steps = root, 0

    def members(self, given: Json, forms: list[Json], *, outermost: bool = False) -> Json:
        """An object that has one of several forms. What depends on which one it has is unknown."""
        forms = [form for schema in forms for form in self._forms(schema) if _admits(form, given)]
        if len(forms) == 1:
            return self._members(given, forms[0], outermost)
        forms = [form for form in forms if _fits(form, given)] or forms or [{}]
        first, *others = (self._members(given, form, outermost) for form in forms)
        unknown = set(_unknown(first))
        for other in others:
            differing = (key for key in first | other if first.get(key, ...) != other.get(key, ...))
            unknown.update(_unknown(other), differing)
        return Uncertain(first, unknown) if others and unknown else first

    def _members(self, given: Json, form: Json, outermost: bool) -> Json:
        declared = mapping(form.get("properties"))
        # A schema shows one of a parameter's names. Pydantic takes its aliases too, and Go takes any case.
        strays = {key.casefold() for key in given.keys() - declared.keys()}
        unknown = {key for key in declared if strays and (key not in given or key.casefold() in strays)}
        unknown |= _twins(given) - declared.keys()
        received = {}
        for key in declared.keys() - given.keys() - unknown:
            stated = [mapping(declared[key]), *self._forms(declared[key])]
            if defaults := [part["default"] for part in stated if "default" in part]:
                received[key] = self._value(defaults[0], declared[key])
            elif any(map(_has_defaults, stated)):
                unknown.add(key)  # as a `default_factory` leaves it
        for key, value in given.items():
            schema = declared.get(key, form.get("additionalProperties"))
            received[key] = self._value(value, schema)
            if outermost and isinstance(received[key], str) and (parsed := _parsed(value)) is not value:
                unknown.update(key for part in self._forms(schema) if _admits(part, parsed))
        received = {key: received[key] for key in declared | given if key in received}
        return Uncertain(received, unknown) if unknown else received

    def _value(self, value: Any, schema: object) -> Any:
        if not isinstance(value, str | dict | list):
            return value
        if not schema:
            return _undescribed(value)
        if isinstance(value, dict):
            return self.members(value, [mapping(schema)])
        if isinstance(value, str):
            # Models send a list or an object as JSON text, and servers make up for it.
            parsed = _parsed(value)
            is_text = parsed is value or any(_admits(form, value) for form in self._forms(schema))
            return value if is_text else self._value(parsed, schema)
        lists = [form for form in self._forms(schema) if _admits(form, value)]
        if not any(isinstance(item, dict | list) for item in value):
            return value
        return [
            self._value(item, {"anyOf": [_item(form, index) for form in lists]})
            for index, item in enumerate(value)
        ]

    def _forms(self, schema: object) -> list[Json]:
        """The alternatives that a schema allows, each without references or combinations."""
        self._steps += 1
        if self._steps > _MOST_STEPS:
            raise RecursionError
        own = mapping(schema)
        if _COMBINING.isdisjoint(own):
            return [own]
        parts = [[part] for part in _listed(own.pop("allOf", None))]
        parts += filter(None, (_listed(own.pop(key, None)) for key in ("anyOf", "oneOf")))
        if reference := own.pop("$ref", None):
            parts.append([self._follow(str(reference))])
        forms = [own]
        for options in parts:
            choices = [choice for option in options for choice in self._forms(option)]
            self._steps += len(forms) * len(choices)
            forms = [_merged(form, choice) for form in forms for choice in choices][:_MOST_STEPS]
        return forms

    def _follow(self, reference: str) -> object:
        found = self._root if reference.startswith("#") else None
        for step in reference.split("/")[1:]:
            found = mapping(found).get(step.replace("~1", "/").replace("~0", "~"))
        return found


def _twins(given: Json) -> set[str]:
    """The names that differ from another only in case. A server in Go keeps one of their values."""
    folded = [str(key).casefold() for key in given]
    if len(set(folded)) == len(folded):
        return set()
    counts = Counter(folded)
    return {key for key, form in zip(given, folded, strict=True) if counts[form] > 1}


def _undescribed(value: object) -> object:
    if isinstance(value, list):
        return [_undescribed(item) for item in value]
    if not isinstance(value, dict):
        return value
    members = {key: _undescribed(member) for key, member in value.items()}
    return Uncertain(members, twins) if (twins := _twins(value)) else members


def _merged(form: Json, other: Json) -> Json:
    properties = mapping(other.get("properties")) | mapping(form.get("properties"))
    return other | form | {"properties": properties}


def _admits(form: Json, value: object) -> bool:
    kinds = form.get("type") or []
    return not kinds or _TYPES.get(type(value)) in ([kinds] if isinstance(kinds, str) else _listed(kinds))


def _fits(form: Json, given: Json) -> bool:
    """Whether an object has what tells this form from the others of a union."""
    declared = mapping(form.get("properties"))
    return all(str(key) in given for key in _listed(form.get("required"))) and all(
        mapping(declared.get(key)).get("const", value) == value for key, value in given.items()
    )


def _has_defaults(form: Json) -> bool:
    return any("default" in mapping(member) for member in mapping(form.get("properties")).values())


def _item(form: Json, index: int) -> object:
    leading = _listed(form.get("prefixItems", form.get("items")))
    return leading[index] if index < len(leading) else form.get("items")


def _parsed(text: str) -> object:
    """The list, object or null that a text is in JSON, or else the text itself."""
    try:
        return json.loads(text) if text.lstrip().startswith(("[", "{", "null")) else text
    except ValueError:
        return text


def _listed(value: object) -> list[Any]:
    return value if isinstance(value, list) else []


def _unknown(values: Json) -> Any:
    return values.unknown if isinstance(values, Uncertain) else ()
