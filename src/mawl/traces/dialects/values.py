"""Converts attribute values, which may be of any type, to the fields of a step."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import msgspec

from mawl.traces.model import Usage

_decode = msgspec.json.Decoder().decode
_NOT_JSON = (msgspec.DecodeError, ValueError, RecursionError)


def text(value: object) -> str | None:
    return value if type(value) is str else None if value is None else str(value)


def count(value: Any) -> int | None:
    try:
        if value is None:
            return None
        number = int(float(value) if type(value) is str and "." in value else value)
        return number if 0 <= number < 2**63 else None
    except (TypeError, ValueError, OverflowError):
        return None


def first(attributes: Mapping[str, Any], *keys: str) -> Any:
    for key in keys:
        if (value := attributes.get(key)) is not None:
            return value
    return None


def parsed(value: Any) -> Any:
    """What a JSON string holds; anything else as it is."""
    if type(value) is str and value.startswith(("{", "[", '"')):
        try:
            return _decode(value)
        except _NOT_JSON:
            pass
    return value


def mapping(value: Any) -> dict[str, Any]:
    return value if isinstance(value := parsed(value), dict) else {}


def items(value: Any) -> list[Any]:
    return value if isinstance(value := parsed(value), list) else []


def arguments(recorded: Any) -> Any:
    """Many tracers record the Python call, with a tool's own arguments inside it."""
    call = mapping(recorded)
    if "kwargs" in call and call.keys() <= {"args", "kwargs", "sanitize_inputs_outputs"}:
        return {**mapping(call["kwargs"]), "args": call["args"]} if call.get("args") else call["kwargs"]
    return call["input"] if call.keys() == {"input", "options"} else recorded  # BeeAI's


@lru_cache(maxsize=1024)
def same_name(name: str) -> str:
    """Frameworks respell names on the way: `Fact Checker`, `fact-checker` and `fact_checker` are one."""
    return "_".join(re.findall(r"[^\W_]+", unicodedata.normalize("NFKC", name).lower())) or name


def usage(
    given: Any, produced: Any, cache_read: Any = None, cache_write: Any = None, cost: Any = None, **more: Any
) -> Usage | None:
    """`more` has other fields of `mawl.usage.Usage`."""
    only_counts = cache_read is cache_write is cost is None and not more
    if only_counts and type(given) is int is type(produced) and 0 <= given | produced < 2**63:
        return Usage(given, produced)
    given, produced, cache_read = count(given), count(produced), count(cache_read)
    cached = (cache_read or 0) + (count(cache_write) or 0)
    if given is not None and cached > given:  # Anthropic counts cached tokens apart from the input
        given += cached
    cost = float(cost) if type(cost) in (int, float) and 0 <= cost < 1e12 else None
    details = {
        name: found
        for name, value in {"cache_write_tokens": cache_write, **more}.items()
        if (found := text(value) if name == "service_tier" else count(value))
    }
    if given is produced is cost is None:
        return None
    return Usage(given, produced, cache_read, cost, details or None)


def tool_names(definitions: Any) -> tuple[str, ...] | None:
    """From a list of names, or of definitions in any provider's shape."""
    return _names_in_text(definitions) if type(definitions) is str else _names(definitions)


@lru_cache(maxsize=64)  # every model call of an agent repeats the same long text
def _names_in_text(definitions: str) -> tuple[str, ...] | None:
    return _names(parsed(definitions))


def _names(definitions: Any) -> tuple[str, ...] | None:
    if not isinstance(definitions, list):
        return None
    names = [
        (mapping(one.get("function")) or one).get("name") if isinstance(one, dict) else one
        for one in map(parsed, definitions)
    ]
    return tuple(name for name in names if isinstance(name, str))


def numbered(attributes: Mapping[str, Any], prefix: str) -> list[dict[str, Any]]:
    """A list that was flattened into `prefix.0.key`, `prefix.1.key` and so on."""
    found: dict[int, dict[str, Any]] = {}
    for key, value in attributes.items():
        if key.startswith(prefix):
            index, _, rest = key[len(prefix) :].partition(".")
            if index.isdecimal() and len(index) < 9:
                found.setdefault(int(index), {})[rest] = value
    return [found[index] for index in sorted(found)]


def message(role: Any, contents: list[Any], calls: list[tuple[Any, Any]] | None = None) -> dict[str, Any]:
    """A message in the shape of the GenAI conventions. `calls` are pairs of a tool's name and arguments."""
    parts = [{"type": "text", "content": content} for content in contents if content not in (None, "")]
    parts += [{"type": "tool_call", "name": name, "arguments": parsed(given)} for name, given in calls or ()]
    return {"role": role, "parts": parts}
