"""The policy file and the engine that decides by it. Nothing here knows of spans or frameworks."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mawl.policy.loading import load
    from mawl.policy.schema import Policy

__all__ = ["Policy", "load"]

# Imported on first use: an app that has no policy never pays for pydantic and yaml.
_HOMES = {"Policy": "mawl.policy.schema", "load": "mawl.policy.loading"}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
