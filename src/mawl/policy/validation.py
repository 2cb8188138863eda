"""What a policy's values must be, beyond their types. A rule that could never match as meant is an error."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from mawl._internal.documents import Invalid, suggest
from mawl.decisions import Check
from mawl.policy.conditions import OPERATORS, compile_test, number, parse_path

_CURLY_QUOTES = "\u2018\u2019\u201c\u201d\u201e\u00ab\u00bb"
# What other languages call each operator.
_SPELLINGS = {
    "eq": ("==", "=", "equals", "is"),
    "ne": ("!=", "not"),
    "gt": (">",),
    "gte": (">=", "ge", "min"),
    "lt": ("<",),
    "lte": ("<=", "le", "max"),
    "glob": ("like", "startswith"),
    "regex": ("contains", "matches"),
    "host": ("domain",),
}

_SCALAR = {"type": ["string", "number", "boolean", "null"]}
_SCALARS = {"type": "array", "items": _SCALAR, "minItems": 1}
_NUMBER = {"type": "number"}
_TEXTS = {"type": ["string", "array"], "items": {"type": "string"}, "minItems": 1}
WHEN_SCHEMA: dict[str, Any] = {
    "type": "object",
    "propertyNames": {"pattern": r"^(args|context|sum\.args)\..+"},
    "additionalProperties": {
        "type": "object",
        "minProperties": 1,
        "additionalProperties": False,
        "properties": {
            **dict.fromkeys(("eq", "ne"), _SCALAR),
            **dict.fromkeys(("gt", "gte", "lt", "lte"), _NUMBER),
            **dict.fromkeys(("in", "not_in"), _SCALARS),
            **dict.fromkeys(("glob", "regex", "host", "under"), _TEXTS),
            "exists": {"type": "boolean"},
        },
    },
}


def name(text: str) -> str:
    """Refuses what a word processor or a web page adds unseen, which would keep a name from ever matching."""
    if not text:
        raise Invalid("a name cannot be empty")
    if text != text.strip() or not text.isprintable():
        raise Invalid(f"{text!a} has a space at one end or an invisible character; retype it")
    _refuse_curly_quotes(text)
    return text


def names(value: str | list[str]) -> str | list[str]:
    if not value:
        raise Invalid('an empty list matches nothing; "*" matches everything')
    if isinstance(value, str) and "," in value:
        raise Invalid(f"{value!r} would be one name; write a list, [{value}]")
    return value


def rule_id(text: str) -> str:
    if text in set(Check):
        raise Invalid(f"{text!r} is the name of a built-in check; choose another id")
    return text


def when(conditions: dict[str, dict[str, Any]]) -> dict[str, dict[str, Any]]:
    for path, tests in conditions.items():
        try:
            source, _ = parse_path(name(path))
        except ValueError as error:
            raise Invalid(str(error), path) from None
        if not tests:
            raise Invalid("needs an operator, as in {gt: 100}", path)
        for operator, operand in tests.items():
            if operator not in OPERATORS:
                raise Invalid(f"unknown operator; {_operator_advice(operator)}", path, operator)
            operands = operand if isinstance(operand, (list, tuple)) else [operand]
            try:
                compile_test(operator, operand)
                for text in operands:
                    _refuse_curly_quotes(text)
            except ValueError as error:
                raise Invalid(str(error), path, operator) from None
            if source == "sum" and any(number(item) is None for item in operands):
                raise Invalid("a sum can only be compared with a number", path, operator)
    return conditions


def json_schema(schema: dict[str, Any]) -> dict[str, Any]:
    from jsonschema import Draft202012Validator, SchemaError, validators
    from referencing import Registry
    from referencing.exceptions import Unresolvable
    from referencing.jsonschema import DRAFT202012

    dialect = {"$schema": str(schema.get("$schema"))}
    try:
        validators.validator_for(dialect, default=Draft202012Validator).check_schema(schema)
    except SchemaError as error:
        raise Invalid(f"not a valid JSON Schema: {error.message}", *error.absolute_path) from None
    resolver = Registry[Any]().resolver_with_root(DRAFT202012.create_resource(schema))
    for at, reference in _references(schema, ()):
        try:
            resolver.lookup(reference)
        except Unresolvable:
            raise Invalid(f"{reference!r} is not in this schema, and mawl fetches no other", *at) from None
    return schema


def _references(node: object, at: tuple[str | int, ...]) -> Iterator[tuple[tuple[str | int, ...], str]]:
    if isinstance(node, (dict, list)):
        for key, child in node.items() if isinstance(node, dict) else enumerate(node):
            if key in ("$ref", "$dynamicRef") and isinstance(child, str):
                yield (*at, key), child
            else:
                yield from _references(child, (*at, key))


def _operator_advice(written: str) -> str:
    for operator, spellings in _SPELLINGS.items():
        if written in spellings:
            return f"did you mean {operator!r}?"
    if written.partition(":")[0] in OPERATORS:
        return "put a space after the colon"
    if re.fullmatch(r"[0-9.]+", written):
        return "a comma cannot be part of a number; write 1000 or 99.50"
    return suggest(written, OPERATORS)


def _refuse_curly_quotes(value: object) -> None:
    if isinstance(value, str) and len(value) > 1 and value[0] in _CURLY_QUOTES and value[-1] in _CURLY_QUOTES:
        raise Invalid(f"{value} is in curly quotes, which would be part of the text; use straight ones")
