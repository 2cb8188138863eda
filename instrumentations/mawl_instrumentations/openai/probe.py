"""One chat request, to a scripted model that is the client's transport."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import openai

from mawl_instrumentations.clients import http_library


def attempt(tool: Callable[[str], str]) -> None:
    http = http_library(openai)

    def answer(_: object) -> Any:
        said = {"role": "assistant", "content": tool("4417")}
        return http.Response(200, json={"choices": [{"index": 0, "message": said, "finish_reason": "stop"}]})

    with http.Client(transport=http.MockTransport(answer), trust_env=False) as pool:
        client = openai.OpenAI(base_url="http://127.0.0.1", api_key="none", http_client=pool)
        client.chat.completions.create(model=tool.__name__, messages=[])
