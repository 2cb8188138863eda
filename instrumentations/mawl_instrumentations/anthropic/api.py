"""What a request and a reply look like on the Messages API, and on the older Text Completions API."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any

from mawl import gate
from mawl.gate import field, listed, messages
from mawl_instrumentations import clients
from mawl_instrumentations.clients import Json
from mawl_instrumentations.overlays import with_instructions

# Tools whose calls come back to the app, which runs them. The provider runs all others itself.
_RUN_BY_THE_APP = ("custom", "bash_", "browser_", "computer_", "memory_", "text_editor_")
# The block's field that each kind of delta adds text to.
_GROWS = {
    "text_delta": "text",
    "thinking_delta": "thinking",
    "input_json_delta": "partial_json",
}


class Request(clients.Request):
    layer = "anthropic"

    def offered(self) -> list[str] | None:
        if field(self.body, "thread", "type") == "continue" and "tools" not in self.body:
            return None  # the provider remembers them
        return messages.tool_names(self.body.get("tools"))

    def hosted(self) -> Iterator[str]:
        """The names of the tools on offer that would run at the provider."""
        for tool in listed(self.body.get("tools")):
            kind = str(field(tool, "type") or "custom")
            if not kind.startswith(_RUN_BY_THE_APP):
                yield str(field(tool, "name") or kind)

    def own_error(self, error: Exception, status: int | None) -> Exception:
        import anthropic  # not above, since Bedrock's adapter reads this format without the package

        return clients.own_error(anthropic, error, status)

    def frame(self, event: Json) -> str:
        return f"event: {event['type']}\ndata: {json.dumps(event)}\n\n"


class Messages(Request):
    def given(self) -> object:
        system = messages.content_parts(self.body.get("system"))
        first = [messages.message("system", system)] if system else []
        return gate.History(listed(self.body.get("messages")), _message, first)

    def instruct(self, text: str) -> bool:
        self.send("system", with_instructions(self.body.get("system"), text))
        return True

    def translate(self, result: Any) -> gate.Outcome:
        result = self.dump(result)
        said = messages.message("assistant", _parts(result.get("content")), result.get("stop_reason"))
        usage = self.billed(result)
        return messages.reply([said], usage, model=result.get("model"), response_id=result.get("id"))

    def billed(self, result: Any) -> gate.Usage | None:
        return gate.billing.anthropic(field(result, "usage"))

    def fold(self, reply: Json, event: Json) -> bool:
        match event.get("type"):
            case "message_start":
                reply.update(event["message"])
            case "content_block_start":
                reply["content"].append(event["content_block"])
            case "content_block_delta":
                _grow(reply["content"][event["index"]], event["delta"])
            case "content_block_stop":
                block = reply["content"][event["index"]]
                if arguments := block.pop("partial_json", None):
                    block["input"] = messages.parsed(arguments)
            case "message_delta":
                reply.update(event["delta"])
                counts = (event.get("usage") or {}).items()  # totals so far, not increments
                reply["usage"].update({name: count for name, count in counts if count is not None})
        return bool(reply.get("stop_reason"))

    def events(self, reply: Json) -> Iterator[Json]:
        ending = {name: value for name, value in reply.items() if name.startswith("stop_")}
        yield {"type": "message_start", "message": {**reply, **dict.fromkeys(ending), "content": []}}
        for index, block in enumerate(reply["content"]):
            yield from ({**event, "index": index} for event in _block_events(block))
        yield {"type": "message_delta", "delta": ending, "usage": reply["usage"]}
        yield {"type": "message_stop"}


class Text(Request):
    def given(self) -> object:
        return [messages.message("user", messages.content_parts(self.body.get("prompt")))]

    def translate(self, result: Any) -> gate.Outcome:
        text, reason, model = (field(result, name) for name in ("completion", "stop_reason", "model"))
        said = messages.message("assistant", [messages.text(text)], reason)
        return messages.reply([said], None, model=model, response_id=field(result, "id"))

    def fold(self, reply: Json, event: Json) -> bool:
        if "completion" in event:
            reply.update(event, completion=reply.get("completion", "") + event["completion"])
        return bool(reply.get("stop_reason"))

    def events(self, reply: Json) -> Iterator[Json]:
        yield {**reply, "type": "completion"}


APIS: dict[str | None, type[Request]] = {"v1/messages": Messages, "v1/complete": Text}


def _message(item: Any) -> messages.Message:
    parts = _parts(field(item, "content"))
    answers = parts and all(part["type"] == "tool_call_response" for part in parts)
    return messages.message("tool" if answers else field(item, "role"), parts)


def _parts(content: Any) -> list[messages.Part]:
    return messages.content_parts(content) if isinstance(content, str) else list(map(_part, listed(content)))


def _part(block: Any) -> messages.Part:
    match field(block, "type"):
        case "tool_use":
            return messages.tool_call(field(block, "id"), field(block, "name"), field(block, "input"))
        case "tool_result":
            return messages.tool_response(field(block, "tool_use_id"), plain(field(block, "content")))
        case "thinking":
            return messages.reasoning(field(block, "thinking"))
    return messages.content_parts([block])[0]


def plain(content: Any) -> object:
    """A tool's result as text, if its blocks hold nothing else."""
    texts = [field(block, "text") for block in listed(content)]
    return "\n".join(texts) if texts and all(isinstance(text, str) for text in texts) else content


def _grow(block: Json, delta: Json) -> None:
    kind = delta.pop("type")
    if name := _GROWS.get(kind):
        block[name] = block.get(name, "") + delta[name]
    elif kind == "citations_delta":
        block["citations"] = [*(block.get("citations") or ()), delta["citation"]]
    else:  # a signature or a compaction, which comes whole
        block.update(delta)


def _block_events(block: Json) -> Iterator[Json]:
    kind, empty, delta = block["type"], {}, None
    if kind in ("text", "thinking"):
        empty, delta = {kind: ""}, {"type": f"{kind}_delta", kind: block[kind]}
    elif "input" in block:
        block, given = {**block, "input": {}}, block["input"]
        text = given if isinstance(given, str) else json.dumps(given)  # text, if the model was cut off
        delta = {"type": "input_json_delta", "partial_json": text}
    yield {"type": "content_block_start", "content_block": {**block, **empty}}
    if delta:
        yield {"type": "content_block_delta", "delta": delta}
    yield {"type": "content_block_stop"}
