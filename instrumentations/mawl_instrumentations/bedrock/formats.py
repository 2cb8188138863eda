"""What a request and a reply look like on the Converse API, and in each model's own format."""

from __future__ import annotations

import copy
import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from mawl import gate
from mawl.gate import field, listed, messages
from mawl_instrumentations.anthropic.api import Messages
from mawl_instrumentations.clients import Json
from mawl_instrumentations.openai.apis import Chat


@dataclass
class Opaque:
    """A format that is not known here. Its request and its reply are each kept whole, as one message."""

    body: Any

    def given(self) -> object:
        return [messages.message("user", [messages.text(self.body)])]

    def offered(self) -> list[str] | None:
        return None

    def hosted(self) -> Iterator[str]:
        return iter(())

    def translate(self, result: Any) -> gate.Outcome:
        return messages.reply([messages.message("assistant", [messages.text(result)])], None)

    def billed(self, result: Any) -> gate.Usage | None:
        return None

    def fold(self, reply: Json, event: Json) -> bool:
        reply.setdefault("chunks", []).append(event)
        return False

    def events(self, reply: Json) -> Iterator[Json]:
        yield from reply["chunks"]


class Converse(Opaque):
    """Amazon's Nova models take this format through `invoke_model` too."""

    def given(self) -> object:
        system = list(_parts(self.body.get("system")))
        if variables := self.body.get("promptVariables"):  # of a prompt that Bedrock keeps
            system.append(messages.text(variables))
        first = [messages.message("system", system)] if system else []
        return gate.History(listed(self.body.get("messages")), _message, first)

    def offered(self) -> list[str]:
        return [*self._tools("toolSpec"), *self.hosted()]

    def hosted(self) -> Iterator[str]:
        return self._tools("systemTool")

    def _tools(self, kind: str) -> Iterator[str]:
        tools = listed(field(self.body, "toolConfig", "tools"))
        return filter(None, (field(tool, kind, "name") for tool in tools))

    def translate(self, result: Any) -> gate.Outcome:
        parts = _parts(field(result, "output", "message", "content"))
        return messages.reply([messages.message("assistant", parts, result.get("stopReason"))], None)

    def billed(self, result: Any) -> gate.Usage | None:
        return gate.billing.bedrock(result.get("usage"))

    def fold(self, reply: Json, event: Json) -> bool:
        blocks = reply.setdefault("output", {"message": {"role": "assistant", "content": []}})["message"][
            "content"
        ]
        if piece := event.get("contentBlockStart") or event.get("contentBlockDelta"):
            index = piece.get("contentBlockIndex", max(len(blocks) - 1, 0))
            blocks += [{} for _ in range(len(blocks), index + 1)]
            _grow(blocks[index], piece.get("start") or piece.get("delta") or {})
        reply.update(event.get("messageStop") or event.get("metadata") or {})
        return "metadata" in event

    def events(self, reply: Json) -> Iterator[Json]:
        yield {"messageStart": {"role": "assistant"}}
        for index, block in enumerate(reply["output"]["message"]["content"]):
            place, deltas = {"contentBlockIndex": index}, [block] if block else []
            if use := block.get("toolUse"):
                start = {"toolUse": {key: value for key, value in use.items() if key != "input"}}
                yield {"contentBlockStart": {"start": start, **place}}
                given = use.get("input", "")
                deltas = [{"toolUse": {"input": given if isinstance(given, str) else json.dumps(given)}}]
            elif thought := block.get("reasoningContent"):  # a delta has one member
                deltas = [{"reasoningContent": {key: value}} for key, value in thought.items()]
            elif len(block) > 1:
                deltas = [{key: value} for key, value in block.items()]
            yield from ({"contentBlockDelta": {"delta": delta, **place}} for delta in deltas)
            yield {"contentBlockStop": place}
        yield {"messageStop": {"stopReason": reply.get("stopReason")}}
        yield {"metadata": {key: reply[key] for key in reply.keys() - {"output", "stopReason"}}}


Format = Opaque | Messages | Chat


def of_model(model: str, body: Any, streamed: bool) -> Format:
    """The format of a body that is sent to `invoke_model`."""
    if not field(body, "messages"):
        return Opaque(body)
    if "anthropic_version" in body:
        return Messages(model, options=None, body=body)
    if "nova" in model or "schemaVersion" in body or "inferenceConfig" in body:
        return Converse(body)
    # Several makers take OpenAI's request, and stream the reply in a way of their own.
    return Opaque(body) if streamed and "openai." not in model else Chat(model, options=None, body=body)


def _grow(whole: Json, piece: Json) -> None:
    for key, value in piece.items():
        if isinstance(value, dict) and key in ("toolUse", "reasoningContent"):
            _grow(whole.setdefault(key, {}), value)
        elif isinstance(value, str) and key in ("text", "input", "signature"):
            whole[key] = whole.get(key, "") + value
        else:
            whole[key] = copy.deepcopy(value)  # the app may change the event that it gets


def _message(item: Json) -> messages.Message:
    parts = list(_parts(item.get("content")))
    answers = any(part["type"] == "tool_call_response" for part in parts)
    return messages.message("tool" if answers else item["role"], parts)


def _parts(blocks: Any) -> Iterator[messages.Part]:
    for block in listed(blocks):
        if use := block.get("toolUse"):
            yield messages.tool_call(use.get("toolUseId"), use.get("name"), use.get("input") or {})
        elif answer := block.get("toolResult"):
            yield messages.tool_response(field(answer, "toolUseId"), field(answer, "content") or answer)
        elif thought := block.get("reasoningContent"):
            yield messages.reasoning(field(thought, "reasoningText", "text") or thought.get("text"))
        elif block and "cachePoint" not in block:
            yield from messages.content_parts([{"type": min(block), **block}])
