"""What a request and a reply look like on the Gemini API and on Vertex AI, as they are sent."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from google.genai import errors

from mawl import gate
from mawl.gate import field, listed, messages
from mawl_instrumentations.clients import Json

LAYER = "google_genai"
_RUN_BY_THE_APP = ("functionDeclarations", "computerUse")


@dataclass(eq=False, kw_only=True)
class Request(gate.ModelCall):
    """Its result is the reply's JSON, put together if it was streamed."""

    layer = LAYER
    path: str
    body: Json

    def switch(self, model: str) -> bool:
        resource, _, method = self.path.rpartition(":")
        if named := resource.endswith(f"models/{self.name}"):
            self.path = f"{resource.removesuffix(self.name)}{model}:{method}"
        return named

    def hosted(self) -> Iterator[str]:
        """The tools on offer that would run at Google, named as the client's `Tool` names them."""
        kinds = (kind for tool in listed(self.body.get("tools")) for kind in tool)
        return (_snake(kind) for kind in kinds if kind not in _RUN_BY_THE_APP)

    def own_error(self, error: Exception, status: int | None) -> Exception:
        if not status:
            return error
        kind = errors.ClientError if status < 500 else errors.ServerError
        own = kind.__new__(kind, f"{status}. {error}")  # its constructor differs from release to release
        vars(own).update(code=status, message=str(error), status=None, details={}, response=None)
        return own  # type: ignore[no-any-return]


class Generation(Request):
    def given(self) -> object:
        system = list(_parts(self.body.get("systemInstruction")))
        first = [messages.message("system", system)] if system else []
        return gate.History(listed(self.body.get("contents")), _message, first)

    def offered(self) -> list[str]:
        tools = listed(self.body.get("tools"))
        declared = [found for tool in tools for found in listed(tool.get("functionDeclarations"))]
        return [*messages.tool_names(declared), *self.hosted()]

    def instruct(self, text: str) -> bool:
        system = self.body.get("systemInstruction") or {}
        self.body["systemInstruction"] = {**system, "parts": [*system.get("parts", ()), {"text": text}]}
        return True

    def read(self, result: Json) -> gate.Outcome:
        said = [
            messages.message("assistant", _parts(found.get("content")), found.get("finishReason", "").lower())
            for found in listed(result.get("candidates"))
        ]
        model, reply_id = result.get("modelVersion"), result.get("responseId")
        return messages.reply(said, self.billed(result), model=model, response_id=reply_id)

    def billed(self, result: Json) -> gate.Usage | None:
        usage = gate.billing.gemini(result.get("usageMetadata"))
        candidates = listed(result.get("candidates"))
        searches = sum(len(listed(field(c, "groundingMetadata", "webSearchQueries"))) for c in candidates)
        if usage and searches:  # before Gemini 3 the fee is for a prompt, however many searches it took
            return usage._replace(
                web_searches=1 if self.name.startswith(("gemini-1", "gemini-2")) else searches
            )
        return usage


class Embedding(Request):
    def given(self) -> object:
        """Each API has its own place for the inputs. Vertex AI's `predict` takes plain text."""
        inputs = listed(self.body.get("requests") or self.body.get("instances")) or [self.body]
        contents = (found.get("content") for found in inputs)
        return [
            messages.message("user", [messages.text(c)] if isinstance(c, str) else _parts(c))
            for c in contents
        ]

    def read(self, result: Json) -> gate.Outcome:
        return messages.reply([], self.billed(result))

    def billed(self, result: Json) -> gate.Usage | None:
        counts = (
            field(p, "embeddings", "statistics", "token_count") for p in listed(result.get("predictions"))
        )
        total = int(sum(filter(None, counts)))
        return gate.Usage(total, 0) if total else gate.billing.gemini(result.get("usageMetadata"))


def fold(reply: Json, chunk: Json) -> None:
    """Add a stream's chunk to the reply so far. Text comes in pieces, and everything else whole."""
    chunk = copy.deepcopy(chunk)
    for piece in listed(chunk.pop("candidates", None)):
        candidates, index = reply.setdefault("candidates", []), piece.get("index", 0)
        candidates += [{"content": {"role": "model", "parts": []}} for _ in range(len(candidates), index + 1)]
        parts = candidates[index]["content"]["parts"]
        for part in listed(field(piece.pop("content", None), "parts")):
            if parts and "text" in part and {**parts[-1], "text": ""} == {**part, "text": ""}:
                parts[-1]["text"] += part["text"]
            else:
                parts.append(part)
        candidates[index].update(piece)
    reply.update(chunk)


def _message(content: Any) -> messages.Message:
    parts = list(_parts(content))
    if any(part["type"] == "tool_call_response" for part in parts):
        return messages.message("tool", parts)
    return messages.message("assistant" if field(content, "role") == "model" else "user", parts)


def _parts(content: Any) -> Iterator[messages.Part]:
    for part in listed(field(content, "parts")):
        if asked := part.get("functionCall"):
            yield messages.tool_call(asked.get("id"), asked.get("name"), asked.get("args") or {})
        elif answered := part.get("functionResponse"):
            yield messages.tool_response(answered.get("id"), answered.get("response"), answered.get("parts"))
        elif part.get("thought"):
            yield messages.reasoning(part.get("text"))
        else:
            yield from messages.content_parts([{"type": _snake(min(part, default="empty")), **part}])


def _snake(name: str) -> str:
    return "".join(f"_{letter.lower()}" if letter.isupper() else letter for letter in name)
