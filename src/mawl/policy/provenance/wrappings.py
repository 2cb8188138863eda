"""A tool's own value, out of the text or the blocks that a framework or an MCP server has made of it."""

from __future__ import annotations

import ast
import re
from contextlib import suppress
from typing import Any

import msgspec

_LONGEST_REPR = 200_000  # characters. Python's parser is slow, and takes much memory
_START = re.compile(r"\s{0,100}[{[]|[A-Za-z_]\w{0,99}(\(\w{1,100})?=['\"\d\[{A-Z<]")
# In a `repr`: a text, which is kept; an object that has none; the gap between a pydantic model's fields.
_NOT_PYTHON = re.compile(
    r"""('(?:[^'\\]|\\.)*+'?|"(?:[^"\\]|\\.)*+"?)|(<[^<>]{0,200}>)|(?<!,) (?=\w{1,100}=)"""
)
_BETWEEN_OBJECTS = re.compile(r"\}\n(?=\{)")  # JSON has no line break inside a string


def unwrapped(result: Any) -> Any:
    """The result itself, if it is not wrapped."""
    match result:
        case bytes():
            return unwrapped(result.decode(errors="replace"))
        case str():
            data = from_text(result)
            return unwrapped(data) if type(data) in (dict, list) else data
        case {"structuredContent": dict(data)} | {"structured_content": dict(data)}:
            return unwrapped(data["result"]) if data.keys() == {"result"} else data
        case {"content": list(blocks), "isError": _} | {"content": list(blocks), "is_error": _}:
            return unwrapped(blocks)
        case [{"type": "text", "text": str()}, *_]:
            return [from_text(block["text"]) for block in result if _is_text(block)]
        case [str(first), *_] if first.startswith("{"):  # MCP sends each item of a list as a text
            return [from_text(item) if type(item) is str else item for item in result]
    return result


def _is_text(block: object) -> bool:
    return isinstance(block, dict) and type(block.get("text")) is str


def from_text(text: str) -> Any:
    """JSON, several JSON objects in a row, or the `repr` of data. Any other text is itself."""
    if not _START.match(text):
        return text
    with suppress(ValueError, RecursionError):
        return msgspec.json.decode(text)
    with suppress(ValueError, RecursionError):
        return msgspec.json.decode(f"[{_BETWEEN_OBJECTS.sub('},', text)}]")
    if len(text) <= _LONGEST_REPR and "'" in text and "\n" not in text:
        source = _NOT_PYTHON.sub(lambda found: found[1] or ("None" if found[2] else ", "), text)
        with suppress(ValueError, SyntaxError, RecursionError, MemoryError):
            return _data(ast.parse(f"_({source})", mode="eval").body)
    return text


def _data(node: ast.expr | None) -> Any:
    """Nothing is run: a call of a class stands for its fields, or for its one argument."""
    match node:
        case ast.Constant(value):
            return value
        case ast.List(items) | ast.Tuple(items) | ast.Set(items):
            return list(map(_data, items))
        case ast.Dict(keys, values):
            return {str(_data(key)): _data(value) for key, value in zip(keys, values, strict=True)}
        case ast.Call(args=[only], keywords=[]):
            return _data(only)
        case ast.Call(args=[], keywords=fields):
            return {str(field.arg): _data(field.value) for field in fields}
    return None
