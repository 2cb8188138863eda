"""Requests sent over a WebSocket do not pass `request`, so opening one is warned about."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

from mawl import gate
from mawl.patching import Patcher


def install_responses(patch: Patcher) -> None:
    _warn_of(patch, "openai.resources.responses.responses", "Responses")


def install_realtime(patch: Patcher) -> None:
    _warn_of(patch, "openai.resources.realtime.realtime", "Realtime")


def _warn_of(patch: Patcher, module: str, api: str) -> None:
    def connect(wrapped: Callable[..., Any], _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        gate.unseen(f"what the openai client sends over a {api} WebSocket")
        return wrapped(*args, **kwargs)

    for resource in (api, f"Async{api}"):
        if hasattr(getattr(sys.modules[module], resource), "connect"):  # older releases have none
            patch.wrap(f"{module}:{resource}.connect", connect)
