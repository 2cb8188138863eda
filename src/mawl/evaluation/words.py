"""Small helpers for reading captured content and for writing messages."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any

_WORD = re.compile(r"\w+")
# Keys that frame a message in the common formats, and say nothing themselves.
_FRAMING = frozenset({"role", "type", "finish_reason"})


def text_of(content: Any) -> str:
    """Every value in parsed content, however deeply nested, as one string."""
    if type(content) is str:
        return content
    pieces = []
    pending = [content]
    for value in pending:
        kind = type(value)
        if kind is str:
            pieces.append(value)
        elif kind is dict:
            for key, item in value.items():
                if key not in _FRAMING:
                    pending.append(item)
        elif kind is list or kind is tuple:
            pending += value
        elif value is not None:
            pieces.append(str(value))
    return "\n".join(pieces)


def words_in(text: str) -> set[str]:
    return set(_WORD.findall(text.lower()))


def name_parts(name: str) -> list[str]:
    """`fetchInvoice_pdf` is fetch, invoice, pdf."""
    return [part.lower() for part in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]


def plural(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def times(count: int) -> str:
    return "once" if count == 1 else "twice" if count == 2 else f"{count:,} times"


def listed(names: Iterable[str], most: int = 5) -> str:
    ordered = sorted(names)
    rest = f" and {len(ordered) - most} more" if len(ordered) > most else ""
    return ", ".join(ordered[:most]) + rest


def size(count: float) -> str:
    if count < 1000:
        return f"{count:.0f} B"
    return f"{count / 1e3:.1f} KB" if count < 1e6 else f"{count / 1e6:.1f} MB"


def error_name(error_type: str | None) -> str | None:
    """An `error.type` without its module. `_OTHER` is the conventions' word for no idea."""
    if not error_type or error_type == "_OTHER":
        return None
    name = error_type.rpartition(".")[2]
    return name if name.isidentifier() else error_type
