"""How a call has ended, and what an exception that leaves it says about that."""

from __future__ import annotations

from typing import Literal

Ending = Literal["ok", "failed", "interrupted", "cancelled"]

steering: dict[type[BaseException], Literal["ok", "interrupted"]] = {}
"""Exceptions that frameworks raise to steer a run, and how a call that they pass through has ended."""


def ending_of(error: BaseException) -> Ending:
    """How a call that this exception leaves has ended."""
    for kind in type(error).__mro__:
        if kind in steering:
            return steering[kind]
    return "failed" if isinstance(error, Exception) else "cancelled"
