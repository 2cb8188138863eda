"""One function that the client runs by itself, and one request in the probe's name, to a scripted model."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress

from google import genai

from mawl.demo.gemini_api import ScriptedGemini
from mawl.demo.model import MODEL, prompt
from mawl.gate import PolicyDenied


def attempt(tool: Callable[[str], str]) -> None:
    name, ran = tool.__name__, []

    def refund() -> str:
        ran.append(name)
        return "refunded"

    refund.__name__, refund.__annotations__ = name, {"return": str}
    with ScriptedGemini({"clerk": [[(name, {})], "Done."], "other": ["Done."]}) as model:
        client = genai.Client(api_key="none", vertexai=False, http_options={"base_url": model.url})
        with suppress(PolicyDenied):
            client.models.generate_content(
                model=name, contents="Hi.", config={"system_instruction": prompt("other")}
            )
        config = {"system_instruction": prompt("clerk"), "tools": [refund]}
        client.models.generate_content(model=MODEL, contents="Refund 4417.", config=config)
        if ran or model.told("other"):
            tool("4417")
