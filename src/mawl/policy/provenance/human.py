"""Tells a person's words, and an agent's instructions, from the rest of what it is given."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import takewhile
from typing import Any

from mawl.content.attachments import opened

_PERSON = ("user", "human", "user-prompt")
_OTHERS = ("ai", "assistant", "developer", "function", "model", "system", "tool")
_TEXT = ("input_text", "message", "text")
_ATTACHED = ("_media_type", "file_data", "image_url", "inline_data", "media_type", "mimeType", "mime_type")
_SAID = ("content", "parts", "contents", "blocks", "text")


def human_text(given: object) -> str:
    """The text in an input, less the messages of models and tools, and less what is attached."""
    return given if type(given) is str else "\n".join(_said(opened(given)))


def instructions(messages: Iterable[Any]) -> str:
    """The system messages that a model's input starts with."""
    first = takewhile(lambda m: isinstance(m, dict) and m.get("role") in ("system", "developer"), messages)
    return "\n".join(text for message in first for text in _said(_content(message), in_message=True))


def _said(value: Any, *, in_message: bool = False) -> Iterator[str]:
    match value:
        case str():
            yield value
        case int() if not isinstance(value, bool):
            yield str(value)
        case [str(role), content] if role in (*_PERSON, *_OTHERS):
            yield from _said(content, in_message=True) if role in _PERSON else ()
        case list():
            for item in value:
                yield from _said(item, in_message=in_message)
        case {"messages": list(messages)}:
            yield from _said(messages, in_message=True)
        case dict() if not value.keys().isdisjoint(_ATTACHED):
            pass
        case dict() if in_message or _is_message(value):
            if _is_a_persons(value):
                yield from _said(_content(value), in_message=True)
        case dict():
            yield from (text for item in value.values() for text in _said(item))


def _is_message(value: dict[str, Any]) -> bool:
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
