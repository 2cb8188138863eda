"""One request, and one call by a tool runner, with a scripted model that is the client's transport."""

from __future__ import annotations

import json
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import anthropic

from mawl.gate import PolicyDenied
from mawl_instrumentations.clients import http_library


def attempt(tool: Callable[[str], str]) -> None:
    http, name, reached = http_library(anthropic), tool.__name__, []
    ask: Any = {"max_tokens": 100, "messages": [{"role": "user", "content": "Refund 4417."}]}

    def answer(request: Any) -> Any:
        reached.append(json.loads(request.content)["model"])
        use = {"type": "tool_use", "id": "1", "name": name, "input": {}}
        said = {"role": "assistant", "content": [use], "stop_reason": "tool_use", "usage": {}}
        return http.Response(200, json=said)

    def refund() -> str:
        reached.append(name)
        return "refunded"

    with http.Client(transport=http.MockTransport(answer), trust_env=False) as pool:
        client = anthropic.Anthropic(base_url="http://127.0.0.1", api_key="none", http_client=pool)
        with suppress(PolicyDenied):
            client.messages.create(model=name, **ask)
        if hasattr(anthropic, "beta_tool"):
            tools = [anthropic.beta_tool(refund, name=name)]
            runner = client.beta.messages.tool_runner(model="scripted", tools=tools, **ask)
            next(runner)
            runner.generate_tool_call_response()
    if name in reached:
        tool("4417")
