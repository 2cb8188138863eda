"""How much of a value goes on a span."""

from __future__ import annotations

import json
import os
from collections.abc import Callable
from typing import Literal, TypeVar, cast, get_args

from mawl._internal import diagnostics
from mawl.content.encoding import encode
from mawl.content.history import EncodedHistory
from mawl.content.redaction import Redaction, secrets_version
from mawl.content.truncate import MIN_ROOM, first_items, fit_json, fit_text
from mawl.errors import MawlError

T = TypeVar("T")
Level = Literal["none", "content", "replay"]

_GENAI_VARIABLE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
_GENAI_LEVELS: dict[str, Level] = {
    "NO_CONTENT": "none",
    "EVENT_ONLY": "none",  # mawl writes content on spans only
    "SPAN_ONLY": "content",
    "SPAN_AND_EVENT": "content",
    "FALSE": "none",
}
_DEFAULT_REDACTION = Redaction()


class Capture:
    """A capture level with its cap and redaction. Ask `on` before recording what `json` or `text` return."""

    __slots__ = ("_room", "level", "max_bytes", "on", "redaction")

    level: Level
    on: bool
    max_bytes: int
    redaction: Redaction
    _room: int

    def __init__(
        self, level: Level = "none", *, max_bytes: int = 65536, redaction: Redaction | None = None
    ) -> None:
        _check(level, "capture")
        if not isinstance(max_bytes, int) or max_bytes < MIN_ROOM:
            raise MawlError(
                f"The cap on captured values must be {MIN_ROOM} bytes or more, not {max_bytes!r}."
            )
        if not isinstance(redaction, Redaction | None):
            raise MawlError(f"redaction must be a mawl.Redaction, not a {type(redaction).__name__}.")
        assign = super().__setattr__
        assign("level", level)
        assign("on", level != "none")
        assign("max_bytes", max_bytes)
        assign("redaction", redaction or _DEFAULT_REDACTION)
        assign("_room", 2**62 if level == "replay" else max_bytes)

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError("A Capture cannot be changed; make another.")

    def __repr__(self) -> str:
        return f"Capture({self.level!r}, max_bytes={self.max_bytes})"

    def json(self, data: bytes) -> str:
        """The output of `encode` as an attribute's value: redacted, capped, and still valid JSON."""
        room = self._room
        # Redacted before it is cut, since half of a secret might no longer be recognised. But what will be
        # left out need not be read: the end of a long text whose start is clean, or a list's last items.
        if len(data) <= room:
            data = self.redaction._json(data)
        elif not (data.startswith(b'"') and self.redaction._is_clean(data, room)):
            start = first_items(data, room) if data.startswith(b"[") else None
            data = start if start and self.redaction._is_clean(start) else self.redaction._json(data)
        return (data if len(data) <= room else fit_json(data, room)).decode()

    def history(self, history: EncodedHistory, mask: Callable[[bytes], bytes], masked: object) -> str:
        """As `json`, for a model's input. `masked` changes when `mask` would take out other things."""
        version = self, masked, secrets_version()
        return history.captured(lambda data: self.redaction._json(mask(data)), version, self._room).decode()

    def text(self, text: str) -> str:
        """The same for plain text, such as an exception's message. The result is always valid Unicode."""
        return fit_text(self.redaction._text(text.encode(errors="backslashreplace")), self._room).decode()


def redacted(value: T) -> T:
    """A copy of plain data with the built-in redaction alone, which no setting of the app's can change."""
    return cast(T, json.loads(_DEFAULT_REDACTION._json(encode(value))))


def level_from_environment() -> Level | None:
    """The level that MAWL_CAPTURE asks for, else the GenAI conventions' variable, else None."""
    if own := os.environ.get("MAWL_CAPTURE", "").strip():
        return _check(own.lower(), "MAWL_CAPTURE")
    if not (standard := os.environ.get(_GENAI_VARIABLE, "").strip()):
        return None
    if standard.upper() not in _GENAI_LEVELS:
        # As the official instrumentors do, also for the `true` of earlier conventions.
        diagnostics.warn_once(
            f"{_GENAI_VARIABLE} is not understood, so content is not captured; try SPAN_ONLY"
        )
    return _GENAI_LEVELS.get(standard.upper(), "none")


def _check(level: str, source: str) -> Level:
    if level not in get_args(Level):
        raise MawlError(f"{source} must be none, content or replay, not {level!r}.")
    return cast(Level, level)
