"""The scripted model behind the Gemini API's `generateContent`."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence

from mawl.demo.model import Fail, ScriptedModel, Step
from mawl.demo.replies import INPUT_TOKENS, MODEL, OUTPUT_TOKENS, Calls, Json, Reply


class ScriptedGemini(ScriptedModel):
    def __init__(self, script: Mapping[str, Sequence[Step]] | None = None) -> None:
        super().__init__(script)
        self.url = self.url.removesuffix("/v1")
        self.apis = defaultdict(lambda: _reply)  # a path has the API's version and the model's name

    def next_step(self, body: Json) -> tuple[str | None, Calls] | Fail:
        return super().next_step({"system": body.get("systemInstruction"), "messages": body["contents"]})


def _reply(body: Json, text: str | None, calls: Calls) -> Reply:
    asked: list[Json] = [
        {"functionCall": {"id": id, "name": name, "args": json.loads(args)}} for id, name, args in calls
    ]
    candidate: Json = {
        "content": {"role": "model", "parts": asked or [{"text": text}]},
        "finishReason": "STOP",
    }
    usage = {"promptTokenCount": INPUT_TOKENS, "candidatesTokenCount": OUTPUT_TOKENS}
    return {"candidates": [candidate], "usageMetadata": usage, "modelVersion": MODEL}, []
