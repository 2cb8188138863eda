"""Requests sent over a WebSocket do not pass `request`, so opening one is warned about."""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

from mawl import gate
from mawl.patching import Patcher


def _warn_of(module: str, api: str, patch: Patcher) -> None:
    def connect(wrapped: Callable[..., Any], _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        gate.unseen(f"what the openai client sends over a {api} WebSocket")
        return wrapped(*args, **kwargs)

    for resource in (api, f"Async{api}"):
        if hasattr(getattr(sys.modules[module], resource), "connect"):  # older releases have none
            patch.wrap(f"{module}:{resource}.connect", connect)


responses = partial(_warn_of, "openai.resources.responses.responses", "Responses")
realtime = partial(_warn_of, "openai.resources.realtime.realtime", "Realtime")
beta_responses = partial(_warn_of, "openai.resources.beta.responses.responses", "Responses")
beta_realtime = partial(_warn_of, "openai.resources.beta.realtime.realtime", "Realtime")
