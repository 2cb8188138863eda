"""Requests sent over a WebSocket do not pass `request`, so opening one is warned about."""

from __future__ import annotations

from functools import partial
from typing import Any

from mawl import gate
from mawl.patching import Patcher, Proceed


def _warn_of(module: str, api: str, patch: Patcher) -> None:
    def connect(proceed: Proceed) -> Any:
        gate.unseen(f"what the openai client sends over a {api} WebSocket")
        return proceed()

    if api == "Realtime" or patch.since("2.22"):
        for resource in (api, f"Async{api}"):
            patch.intercept(f"openai.resources.{module}:{resource}.connect", connect)


responses = partial(_warn_of, "responses.responses", "Responses")
realtime = partial(_warn_of, "realtime.realtime", "Realtime")
beta_responses = partial(_warn_of, "beta.responses.responses", "Responses")
beta_realtime = partial(_warn_of, "beta.realtime.realtime", "Realtime")
