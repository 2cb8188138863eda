"""Attribute values, which may be of any type, made into the fields of a step."""

from __future__ import annotations

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import msgspec

from mawl.content.markers import is_cut, is_redacted
from mawl.traces.model import Step, Usage

_decode = msgspec.json.Decoder().decode
_canonical = msgspec.json.Encoder(order="sorted").encode
_NOT_JSON = (ValueError, RecursionError)
# What other instrumentors and backends leave in place of content.
_PLACEHOLDER = re.compile(
    r"(__|<|\[)?(redacted|not serializable|not specified|hidden)(__|>|\])?", re.IGNORECASE
)
_TEMPO_CUT = 2048


def text(value: object) -> str | None:
    return value if type(value) is str else None if value is None else str(value)


def count(value: Any) -> int | None:
    try:
        return number if (number := int(value)) >= 0 else None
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


def same_name(name: str) -> str:
    """Frameworks respell names on the way: `Fact Checker`, `fact-checker` and `fact_checker` are one."""
    return "_".join(re.findall(r"[^\W_]+", name.lower())) or name


def set_input(step: Step, recorded: Any) -> None:
    step.input, step.input_key, step.input_size = _content(recorded, sort=step.kind == "tool")


def set_output(step: Step, recorded: Any) -> None:
    step.output, step.output_key, step.output_size = _content(recorded, sort=False)


def _content(recorded: Any, sort: bool) -> tuple[Any, str | None, int | None]:
    """A recorded value, its key and its size. Only arguments need sorting: a model picks their order."""
    if recorded is None:
        return None, None, None
    try:
        if type(recorded) is str:
            written, value = recorded, parsed(recorded)
            if value is written and _stands_in(written):
                return (None, None, None) if _PLACEHOLDER.fullmatch(written) else (value, None, None)
            if sort and value is not written:
                written = _canonical(value).decode()
        else:
            written, value = _canonical(recorded).decode(), recorded
    except (TypeError, *_NOT_JSON):
        return None, None, None
    if is_cut(written) or "runcated]" in written:
        return value, None, None
    hidden = is_redacted(written) or "_REDACTED_" in written or "[Scrubbed " in written
    return value, None if hidden else written, len(written) if written.isascii() else len(written.encode())


def _stands_in(written: str) -> bool:
    """Whether text that is not JSON is a placeholder, or what is left of a longer value."""
    return (
        written.startswith(('{"', '[{"'))
        or len(written.encode()) == _TEMPO_CUT
        or _PLACEHOLDER.fullmatch(written) is not None
    )


def usage(
    given: Any, produced: Any, cache_read: Any = None, cache_write: Any = None, cost: Any = None
) -> Usage | None:
    if (
        cache_read is None
        and cost is None
        and type(given) is int is type(produced)
        and given >= 0 <= produced
    ):
        return Usage(given, produced)
    given, produced, cache_read = count(given), count(produced), count(cache_read)
    cached = (cache_read or 0) + (count(cache_write) or 0)
    if given is not None and cached > given:  # Anthropic counts cached tokens apart from the input
        given += cached
    cost = float(cost) if type(cost) in (int, float) and 0 <= cost < 1e12 else None
    return None if given is produced is cost is None else Usage(given, produced, cache_read, cost)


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
