"""A tool's own value, out of the text or the blocks that a framework or an MCP server has made of it."""

from __future__ import annotations

import ast
import re
from contextlib import suppress
from typing import Any

import msgspec

_LONGEST_REPR = 200_000  # characters. Python's parser is slow, and takes much memory
_BETWEEN_OBJECTS = re.compile(r"\}\n(?=\{)")  # JSON has no line break inside a string


def unwrapped(result: Any) -> Any:
    """The result itself, if it is not wrapped."""
    match result:
        case str():
            data = from_text(result)
            return unwrapped(data) if type(data) in (dict, list) else data
        case {"structuredContent": dict(data)}:
            return unwrapped(data["result"]) if data.keys() == {"result"} else data
        case {"content": list(blocks), "isError": _}:
            return unwrapped(blocks)
        case [{"type": "text", "text": str()}, *_]:
            return [from_text(block["text"]) for block in result if _is_text(block)]
        case [str(first), *_] if first.startswith("{"):  # MCP sends each item of a list as a text
            return [from_text(item) if type(item) is str else item for item in result]
    return result


def _is_text(block: object) -> bool:
    return isinstance(block, dict) and type(block.get("text")) is str


def from_text(text: str) -> Any:
    """JSON, several JSON objects in a row, or the `repr` of plain data. Any other text is itself."""
    if not text[:100].lstrip().startswith(("{", "[")):
        return text
    with suppress(ValueError, RecursionError):
        return msgspec.json.decode(text)
    with suppress(ValueError, RecursionError):
        return msgspec.json.decode(f"[{_BETWEEN_OBJECTS.sub('},', text)}]")
    if len(text) <= _LONGEST_REPR and text.startswith(("{'", "[{'", "['")) and "\n" not in text:
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return ast.literal_eval(text)
    return text
