"""The policy file and the engine that decides by it. Nothing here knows of spans or frameworks."""

from __future__ import annotations

from typing import TYPE_CHECKING

from mawl._internal.lazy import on_first_use

if TYPE_CHECKING:
    from mawl.policy.loading import load
    from mawl.policy.schema import Policy

__all__ = ["Policy", "load"]

# Imported on first use: an app that has no policy never pays for pydantic and yaml.
__getattr__ = on_first_use(globals(), {"mawl.policy.schema": ["Policy"], "mawl.policy.loading": ["load"]})
