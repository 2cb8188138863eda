"""One request, to a scripted model on loopback."""

from __future__ import annotations

from collections.abc import Callable

from litellm import completion

from mawl.demo.model import ScriptedModel, prompt


def attempt(tool: Callable[[str], str]) -> None:
    with ScriptedModel({"clerk": ["Done."]}) as model:
        messages = [{"role": "system", "content": prompt("clerk")}]
        completion(f"openai/{tool.__name__}", messages, api_base=model.url, api_key="none")
        if model.heard:
            tool("4417")
