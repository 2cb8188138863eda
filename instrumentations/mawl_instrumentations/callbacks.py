"""An app's callbacks that run after a tool, when there is a denial in the place of its result."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import Any

from mawl.gate import denial_in, warn_once


async def after_denial(proceed: Callable[[], Awaitable[Any]], otherwise: object = None) -> Any:
    """Run them, since they may close what they opened before the call. One that fails ends nothing."""
    try:
        return await proceed()
    except Exception as error:
        if denial_in(error):  # of a call of its own
            raise
        warn_once(f"a callback raised {type(error).__name__} on a denied tool's result; the agent goes on")
        return otherwise
