"""What a request and a reply look like on each of the client's model APIs."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from mawl import gate
from mawl.gate import field, listed, messages
from mawl_instrumentations import clients
from mawl_instrumentations.clients import Json
from mawl_instrumentations.overlays import with_instructions

# Tools whose calls come back to the app, which runs them. The provider runs all others itself.
_RUN_BY_THE_APP = {"function", "custom", "namespace", "local_shell", "apply_patch", "tool_search"}


@dataclass(eq=False, kw_only=True)
class Request(clients.Request):
    layer = "openai"
    deployed: bool = False  # the client's URL names the model

    def offered(self) -> list[str]:
        return messages.tool_names(field(self.body, "tools") or field(self.body, "functions"))

    def hosted(self) -> Iterator[str]:
        return (kind for kind, _ in self.hosted_tools())

    def hosted_tools(self) -> Iterator[tuple[str, object]]:
        """The tools on offer that would run at the provider, each with its type."""
        if field(self.body, "web_search_options") is not None:
            yield "web_search", None
        for tool in listed(field(self.body, "tools")):
            kind = str(field(tool, "type"))
            local_shell = kind == "shell" and field(tool, "environment", "type") in (None, "local")
            if not (kind in _RUN_BY_THE_APP or kind.startswith("computer") or local_shell):
                yield kind, tool

    def billed(self, result: Any) -> gate.Usage | None:
        return gate.billing.chat_completions(result)

    def own_error(self, error: Exception, status: int | None) -> Exception:
        from mawl_instrumentations.openai.errors import client_error  # other adapters need no `openai`

        return client_error(error, status)

    def switch(self, model: str) -> bool:
        return not self.deployed and super().switch(model)

    def frame(self, event: Json) -> str:
        return f"data: {json.dumps(event)}\n\n"


class Chat(Request):
    def given(self) -> object:
        predicted = messages.beside(field(self.body, "prediction"))
        return gate.History(listed(field(self.body, "messages")), messages.from_chat, predicted)

    def instruct(self, text: str) -> bool:
        """In the first message, since many chat templates allow a system prompt nowhere else."""
        sent = list(listed(field(self.body, "messages")))
        is_there = bool(sent) and field(sent[0], "role") in ("system", "developer")
        first = sent.pop(0) if is_there else {"role": "system"}
        self.send("messages", [{**first, "content": with_instructions(first.get("content"), text)}, *sent])
        return True

    def translate(self, result: Any) -> gate.Outcome:
        return messages.chat_reply(result)

    def fold(self, reply: Json, event: Json) -> bool:
        choices = [{**choice, "message": choice.get("delta")} for choice in listed(event.get("choices"))]
        _merge(reply, {**event, "object": "chat.completion", "choices": choices})
        return False  # usage may follow the last choice, so only `[DONE]` ends it

    def skim(self, reply: Json, event: Json) -> bool:
        _merge(reply, {key: event[key] for key in ("model", "service_tier", "usage") if key in event})
        return False

    def events(self, reply: Json) -> Iterator[Json]:
        choices = []
        for choice in reply["choices"]:
            delta = dict(choice["message"])
            if calls := delta.get("tool_calls"):
                delta["tool_calls"] = [{**call, "index": index} for index, call in enumerate(calls)]
            choices.append(
                {"index": choice["index"], "delta": delta, "finish_reason": choice["finish_reason"]}
            )
        head = {**reply, "object": "chat.completion.chunk"}
        yield {**head, "choices": choices, "usage": None}
        if reply.get("usage"):
            yield {**head, "choices": []}


class Text(Request):
    """The older Completions API."""

    def given(self) -> object:
        return [messages.message("user", messages.content_parts(field(self.body, "prompt")))]

    def translate(self, result: Any) -> gate.Outcome:
        outcome = messages.chat_reply(result)
        outcome.value = [
            messages.message("assistant", [messages.text(field(c, "text"))], field(c, "finish_reason"))
            for c in listed(field(result, "choices"))
        ]
        return outcome

    def fold(self, reply: Json, event: Json) -> bool:
        _merge(reply, event)
        return False

    def events(self, reply: Json) -> Iterator[Json]:
        yield reply


class Responses(Request):
    def given(self) -> object:
        body = self.body
        return messages.responses_history(
            field(body, "input"), field(body, "instructions"), field(body, "prompt", "variables")
        )

    def instruct(self, text: str) -> bool:
        self.send("instructions", with_instructions(field(self.body, "instructions"), text))
        return True

    def translate(self, result: Any) -> gate.Outcome:
        outcome = messages.responses_reply(result)
        if field(result, "status") == "failed":
            outcome.error = "response_failed"
        return outcome

    def billed(self, result: Any) -> gate.Usage | None:
        return gate.billing.responses(result)

    def fold(self, reply: Json, event: Json) -> bool:
        reply.update(event.get("response") or {})
        return event.get("type") in ("response.completed", "response.incomplete", "response.failed")

    def events(self, reply: Json) -> Iterator[Json]:
        return response_events(reply)


class Embeddings(Request):
    """Its reply is never streamed."""

    def given(self) -> object:
        return messages.embedding_inputs(field(self.body, "input"))

    def translate(self, result: Any) -> gate.Outcome:
        return messages.reply([], self.billed(result), model=field(result, "model"))

    def billed(self, result: Any) -> gate.Usage | None:
        return gate.billing.embeddings(result)

    def fold(self, reply: Json, event: Json) -> bool:
        return True

    def events(self, reply: Json) -> Iterator[Json]:
        yield reply


APIS: dict[str | None, type[Request]] = {
    "chat/completions": Chat,
    "completions": Text,
    "embeddings": Embeddings,
    "responses": Responses,
    "responses/compact": Responses,
}


def response_events(reply: Json) -> Iterator[Json]:
    begun: Json = {**reply, "status": "in_progress", "output": [], "usage": None}
    events: list[Json] = [{"type": "response.created", "response": begun}]
    for index, item in enumerate(reply["output"]):
        events += ({**event, "output_index": index} for event in _item_events(item))
    events.append({"type": f"response.{reply['status']}", "response": reply})
    return ({**event, "sequence_number": number} for number, event in enumerate(events))


def _item_events(item: Json) -> Iterator[Json]:
    spoken = item["type"] == "message"
    yield {"type": "response.output_item.added", "item": {**item, "content": []} if spoken else item}
    for index, part in enumerate(item["content"] if spoken else ()):
        place = {"item_id": item["id"], "content_index": index}
        yield {"type": "response.content_part.added", **place, "part": {**part, "text": ""}}
        if "text" in part:
            yield {"type": "response.output_text.delta", **place, "delta": part["text"], "logprobs": []}
    yield {"type": "response.output_item.done", "item": item}


def _merge(whole: Json, piece: Json) -> None:
    """Text comes in pieces, lists by their items' `index`, and everything else whole."""
    for key, value in piece.items():
        if key in ("delta", "logprobs") or (key in whole and value in (None, "")):
            continue
        if isinstance(value, dict):
            whole[key] = whole.get(key) or {}
            _merge(whole[key], value)
        elif key in ("choices", "tool_calls") and isinstance(value, list):
            items = whole[key] = whole.get(key) or []
            for item in value:
                if (known := _continued(items, item)) is None:
                    items.append(known := {"index": len(items)})
                _merge(known, item)
        elif key in ("content", "reasoning_content", "refusal", "arguments", "input", "text") and isinstance(
            value, str
        ):
            whole[key] = (whole.get(key) or "") + value
        else:
            whole[key] = value


def _continued(items: list[Json], piece: Json) -> Json | None:
    """The item that a piece adds to. Some servers give tool calls no index, or all the same one."""
    index, name = piece.get("index"), piece.get("id")
    placed = [item for item in reversed(items) if index in (None, item["index"])]
    begins = name and field(piece, "function", "name")
    same = (item for item in placed if not name or item.get("id") in (None, name))
    return next(same, None if begins or not placed else placed[0])
