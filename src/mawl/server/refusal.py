"""The exception that the server turns into an HTTP error response."""

from __future__ import annotations

from collections.abc import Mapping


class Refusal(Exception):
    """An HTTP status, and a sentence that says what to do about it."""

    def __init__(self, status: int, message: str, headers: Mapping[str, str] | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.headers = headers
