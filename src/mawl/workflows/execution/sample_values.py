"""Samples a value from a JSON Schema, for the scripted model. Patterns and formats are ignored."""

from __future__ import annotations

import math
from collections.abc import Callable
from random import Random
from typing import Any

_DEEPEST = 8
_SPAN = 10  # of a number with a bound missing


def fill(
    schema: dict[str, Any], chance: Random, words: Callable[[str], str], *, all_keys: bool = True
) -> Any:
    """`words` gives the text for a key. Without `all_keys`, optional keys are left out."""

    def value(node: Any, key: str, depth: int) -> Any:
        if not isinstance(node, dict) or depth > _DEEPEST:
            return words(key)
        if "$ref" in node:
            return value(_referred(schema, node["$ref"]), key, depth + 1)
        if "const" in node or node.get("enum"):
            return chance.choice(node.get("enum") or [node["const"]])
        if options := node.get("anyOf") or node.get("oneOf") or node.get("allOf"):
            return value(chance.choice(options), key, depth + 1)
        kind = node.get("type", "object" if "properties" in node else "string")
        match chance.choice(kind) if isinstance(kind, list) else kind:
            case "object":
                known, required = node.get("properties", {}), node.get("required", ())
                keys = dict.fromkeys([*(known if all_keys and depth < 3 else ()), *required])
                return {name: value(known.get(name), name, depth + 1) for name in keys}
            case "array":
                count = max(node.get("minItems", 0), min(node.get("maxItems", 2), 2 if depth < 4 else 0))
                return [value(node.get("items"), key, depth + 1) for _ in range(min(count, 100))]
            case "integer" | "number" as number:
                return _number(node, chance, whole=number == "integer")
            case "boolean":
                return chance.random() < 0.5
            case "null":
                return None
        return words(key).ljust(min(node.get("minLength", 0), 1000), ".")[: node.get("maxLength")]

    return value(schema, "text", 0)


def _referred(schema: Any, pointer: str) -> Any:
    for key in pointer.split("/")[1:]:
        schema = schema.get(key) if isinstance(schema, dict) else None
    return schema


def _number(node: dict[str, Any], chance: Random, *, whole: bool) -> float:
    margin = 1 if whole else 0.01
    low = node["exclusiveMinimum"] + margin if "exclusiveMinimum" in node else node.get("minimum")
    high = node["exclusiveMaximum"] - margin if "exclusiveMaximum" in node else node.get("maximum")
    if low is None:
        low = 0 if high is None or high >= 0 else high - _SPAN
    high = max(low + _SPAN if high is None else high, low)
    if whole:
        return chance.randint(math.ceil(low), max(math.floor(high), math.ceil(low)))
    return float(min(max(round(chance.uniform(low, high), 2), low), high))
