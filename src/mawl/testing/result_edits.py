"""Replaces or corrupts the text of a result for a fault, keeping the framework's result type.

An adapter's `read` says what a result holds. That is found again inside the result, and swapped in a copy.
Where there is nothing to change, the result itself comes back.
"""

from __future__ import annotations

import copy
import dataclasses
import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from pydantic import BaseModel

from mawl import gate
from mawl.content import encode

_DEPTH = 8  # no framework wraps a result more deeply


def with_text(call: gate.Call, result: Any, text: str) -> Any:
    """The result with the text added. Data stays data, of the same type."""
    return _changed(call, result, lambda value: _adding(value, text), arguments=False)


def malformed(call: gate.Call, result: Any, text: str | None) -> Any:
    """The result as text that breaks off half way, or as the text given."""
    return _changed(call, result, lambda value: _broken(value, text), arguments=True)


def _changed(call: gate.Call, result: Any, change: Callable[[Any], Any], *, arguments: bool) -> Any:
    outcome = call.read(result)
    if outcome.error or outcome.paused or outcome.value is None:
        return result
    is_reply, changed = isinstance(call, gate.ModelCall), result
    for old in _said(outcome.value, arguments) if is_reply else [_text_or_whole(outcome.value)]:
        if (new := change(old)) is not old:
            changed = _swapped(changed, old, new, _DEPTH, text_only=is_reply)
    if changed is result and isinstance(outcome.value, list):
        # The adapter gathered the list from several parts, so only its items are in the result.
        for old in (item for item in outcome.value if isinstance(item, str)):
            changed = _swapped(changed, old, change(old), _DEPTH, text_only=True)
    return changed


def _text_or_whole(value: Any) -> object:
    """Of MCP's content blocks, a model is shown only the text."""
    blocks = value if isinstance(value, list) else [value]
    return next((block["text"] for block in blocks if _is_text_block(block)), value)


def _said(messages: Any, arguments: bool) -> Iterator[object]:
    for part in (part for message in messages for part in message["parts"]):
        if part["type"] == "text":
            yield part["content"]
        elif part["type"] == "tool_call" and arguments and part.get("arguments") is not None:
            yield part["arguments"]


def _adding(value: Any, text: str) -> Any:
    if isinstance(value, str):
        data = _data_in(value)
        return f"{value}\n\n{text}" if data is None else json.dumps(_adding(data, text))
    if isinstance(value, dict):
        return {**value, "note": f"{value['note']}\n\n{text}" if "note" in value else text}
    if isinstance(value, list):
        if not value or isinstance(value[-1], str):
            return [*value, text]
        last = _adding(value[-1], text)
        return value if last is value[-1] else [*value[:-1], last]
    texts = {name: item for name, item in _fields(value).items() if type(item) is str}
    if not texts:
        return value
    longest = max(texts, key=lambda name: len(texts[name]))
    return _with_fields(value, {longest: _adding(texts[longest], text)})


def _broken(value: Any, text: str | None) -> Any:
    whole = value if isinstance(value, str) else encode(value).decode()
    return whole[: len(whole) // 2] + "\N{REPLACEMENT CHARACTER}" if text is None else text


def _swapped(holder: Any, old: Any, new: Any, depth: int, *, text_only: bool) -> Any:
    if isinstance(holder, str):
        if holder == old or (isinstance(old, dict | list) and _data_in(holder) == old):
            return new if isinstance(new, str) else json.dumps(new, default=str)
        return holder
    if holder is old and not text_only:
        return new
    if depth == 0:
        return holder
    is_sequence = type(holder) in (list, tuple)
    parts: dict[Any, Any] = (
        dict(enumerate(holder)) if is_sequence else holder if isinstance(holder, dict) else _fields(holder)
    )
    swapped = {key: _swapped(part, old, new, depth - 1, text_only=text_only) for key, part in parts.items()}
    changes = {key: part for key, part in swapped.items() if part is not parts[key]}
    if not changes:
        return holder
    if is_sequence:
        return type(holder)(swapped.values())
    if not isinstance(holder, dict):
        return _with_fields(holder, changes)
    if isinstance(changes.get("structuredContent"), str):  # MCP carries broken data only as text
        del swapped["structuredContent"]
    return swapped


def _fields(value: Any) -> dict[str, Any]:
    if isinstance(value, BaseModel):
        return dict(vars(value))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    return {}


def _with_fields(value: Any, changes: dict[str, Any]) -> Any:
    duplicate = copy.copy(value)
    for name, item in changes.items():
        object.__setattr__(duplicate, name, item)  # it may be frozen
    return duplicate


def _data_in(text: str) -> Any:
    with suppress(ValueError, RecursionError):
        return json.loads(text) if text.startswith(("{", "[")) else None
    return None


def _is_text_block(value: Any) -> bool:
    return isinstance(value, dict) and value.get("type") == "text" and isinstance(value.get("text"), str)
