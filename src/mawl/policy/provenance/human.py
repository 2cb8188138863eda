"""Tells a person's words, and an agent's instructions, from the rest of what it is given."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import takewhile
from typing import Any

from mawl.content.attachments import opened

_PERSON = ("user", "human", "user-prompt")
_OTHERS = ("ai", "assistant", "developer", "function", "model", "system", "tool")
_TEXT = ("input_text", "message", "text")
_ATTACHED = ("_media_type", "file_data", "image_url", "inline_data", "media_type", "mimeType", "mime_type")
_SAID = ("content", "parts", "contents", "blocks", "text")


def human_part(given: object) -> object:
    """An input less the messages of models and tools, and less what is attached. Keys stay, for redaction."""
    return given if type(given) is str else _said(opened(given))


def as_text(part: object) -> str:
    if isinstance(part, dict | list):
        return "\n".join(filter(None, map(as_text, part.values() if isinstance(part, dict) else part)))
    return str(part) if type(part) in (str, int) else ""


def instructions(messages: Iterable[Any]) -> str:
    """The system messages that a model's input starts with."""
    first = takewhile(lambda m: isinstance(m, dict) and m.get("role") in ("system", "developer"), messages)
    return as_text([_said(_content(message), in_message=True) for message in first])


def _said(value: Any, *, in_message: bool = False) -> object:
    match value:
        case [str(role), content] if role in (*_PERSON, *_OTHERS):
            return _said(content, in_message=True) if role in _PERSON else None
        case list():
            in_message |= any(isinstance(item, dict) and _is_message(item) for item in value)
            return [said for item in value if (said := _said(item, in_message=in_message))]
        case {"messages": list(messages)}:
            return _said(messages, in_message=True)
        case dict() if not value.keys().isdisjoint(_ATTACHED):
            return None
        case dict() if in_message or _is_message(value):
            return _said(_content(value), in_message=True) if _is_a_persons(value) else None
        case dict():
            return {key: said for key, item in value.items() if (said := _said(item))}
    return value


def _is_message(value: dict[str, Any]) -> bool:
    if str(value.get("type")).endswith(("_call", "_output")):
        return True
    has_kind = not value.keys().isdisjoint(("role", "type", "source", "part_kind", "kind"))
    return has_kind and not value.keys().isdisjoint((*_SAID, "call_id", "tool_calls"))


def _is_a_persons(message: dict[str, Any]) -> bool:
    if author := message.get("role") or message.get("part_kind"):
        return author in _PERSON
    if isinstance(source := message.get("source"), str):
        return source in _PERSON
    # A message that also answers a tool call may carry what that tool attached.
    parts = (part for part in message.get("parts") or () if isinstance(part, dict))
    answers = any(part.get("part_kind") == "tool-return" for part in parts)
    return not answers and (message.get("type") or "text") in (*_PERSON, *_TEXT)


def _content(message: dict[str, Any]) -> Any:
    return next((message[key] for key in _SAID if message.get(key)), None)
