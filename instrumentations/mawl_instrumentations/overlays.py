"""What adapters share to let an overlay change a request, or answer for a tool."""

from __future__ import annotations

import json
from typing import Any


def with_instructions(content: Any, text: str) -> Any:
    """A copy of a system prompt, which is text, a list of blocks or nothing, with the text at its end."""
    if isinstance(content, list | tuple):
        return [*content, {"type": "text", "text": text}]
    return f"{content}\n\n{text}" if content else text


def as_text(value: object) -> str:
    """A tool's result as frameworks show it to a model."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
