"""A prompt's variables. Each is described by a JSON Schema, or by just the name of a type."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

import msgspec

from mawl._internal.documents import Invalid
from mawl._internal.suggestions import suggest
from mawl.policy import validation

_KINDS = {
    str: "string",
    bool: "boolean",  # before int, which it is too
    int: "integer",
    float: "number",
    list: "array",
    dict: "object",
    type(None): "null",
}
TYPES = tuple(_KINDS.values())
_OTHER_SPELLINGS = {"text": "string", "float": "number", "list": "array", "dict": "object", "int": "integer"}
_ANNOTATIONS = ("description", "title", "default", "examples")


def schema_of(written: object) -> object:
    """The schema that an entry of `inputs` stands for."""
    schema = {"type": written} if isinstance(written, str) else written
    if not isinstance(schema, dict):
        return schema
    kinds = schema.get("type", [])
    for kind in kinds if isinstance(kinds, list) else [kinds]:
        if kind not in TYPES:
            hint = suggest(_OTHER_SPELLINGS.get(str(kind), kind), TYPES)
            raise Invalid(f"{kind!r} is no type; {hint}", "type")
    if isinstance(schema.get("required"), bool):
        raise Invalid("a variable is required unless it has a default; remove `required`", "required")
    if schema.keys() - {"type", *_ANNOTATIONS}:
        _check_keywords(schema)
        validation.json_schema(schema)
    if "default" in schema and (problem := mismatch(schema, schema["default"])):
        raise Invalid(f"the default {problem}", "default")
    return schema


def _check_keywords(schema: Mapping[str, Any]) -> None:
    """JSON Schema ignores a keyword that it does not know, which would hide a typo."""
    from jsonschema import Draft202012Validator

    known = [*_ANNOTATIONS, *Draft202012Validator.VALIDATORS, "$defs", "$comment", "then", "else"]
    for key in schema:
        if key not in known:
            raise Invalid(f"unknown key {key!r}; {suggest(key, known)}", key)


def plain(value: object) -> object:
    """A value in JSON's own types. Raises `TypeError` or `ValueError` if it has no such form."""
    if type(value) is str:
        return value
    if isinstance(value, bytes | bytearray):  # which would be written in base64
        raise TypeError("bytes need decoding first")
    return json.loads(json.dumps(msgspec.to_builtins(value, enc_hook=_dumped), allow_nan=False))


def _dumped(value: Any) -> object:
    if isinstance(value, str):
        return "".join(value)  # of the plain type
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json")
    raise TypeError(f"a {type(value).__name__} has no form in JSON")


def mismatch(schema: Mapping[str, Any], value: object) -> str | None:
    """What is wrong with a value, without quoting it: errors end up in logs."""
    kinds = schema.get("type", TYPES)
    kinds = [kinds] if isinstance(kinds, str) else kinds
    kind = next(name for cls, name in _KINDS.items() if isinstance(value, cls))
    if kind not in kinds and not (kind == "integer" and "number" in kinds):
        return f"should be of type {' or '.join(kinds)}, not {kind}"
    if not schema.keys() - {"type", *_ANNOTATIONS}:
        return None
    from jsonschema import Draft202012Validator
    from jsonschema.exceptions import best_match
    from referencing import Registry

    # With an empty registry, a `$ref` to an address is never fetched.
    error = best_match(Draft202012Validator(schema, registry=Registry()).iter_errors(value))
    if error is None:
        return None
    place = f" at {error.json_path[1:]}" if error.absolute_path else ""
    return f"does not meet `{error.validator}: {json.dumps(error.validator_value)}`{place}"


def spelt(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
