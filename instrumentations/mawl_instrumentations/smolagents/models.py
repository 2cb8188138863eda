"""Model calls, on any subclass of `Model`."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, ClassVar

from smolagents import models as native
from smolagents.monitoring import TokenUsage

from mawl import gate
from mawl.gate import field, messages
from mawl.patching import Patcher

_PARAMETERS = ("messages", "stop_sequences", "response_format", "tools_to_call_from")


@dataclass(kw_only=True, eq=False)
class Request(gate.ModelCall):
    model: Any
    parameters: dict[str, Any]

    layer: ClassVar[str] = "smolagents"

    def given(self) -> object:
        return gate.History(messages.listed(self.parameters.get("messages")), _translate)

    def offered(self) -> Sequence[str] | None:
        tools = self.parameters.get("tools_to_call_from")  # a CodeAgent's are in its prompt
        return (
            None if tools is None else [name for name in messages.tool_names(tools) if name != "final_answer"]
        )

    def read(self, result: Any) -> gate.Outcome:
        reply = native.agglomerate_stream_deltas(result) if self.streamed else result
        told = messages.chat_reply(reply.raw)  # many providers answer in this shape, which says more
        used, usage = reply.token_usage, told.usage
        if usage is None or usage.input_tokens is None:
            known = used and (used.input_tokens or used.output_tokens)  # zero is its word for unknown
            usage = gate.Usage(used.input_tokens, used.output_tokens) if known else None
        said = messages.from_chat(reply, "tool_calls" if reply.tool_calls else "stop") | {"role": "assistant"}
        return gate.Outcome([said], usage=usage, attributes=told.attributes)

    def own_error(self, error: Exception, status: int | None) -> Exception:
        if not isinstance(self.model, native.OpenAIModel):
            return error
        from mawl_instrumentations.openai.errors import client_error

        return client_error(error, status)

    def dump(self, result: Any) -> object:
        return [_dump(delta) for delta in result] if self.streamed else _dump(result)

    def load(self, data: Any) -> Any:
        if not self.streamed:
            return native.ChatMessage("assistant", **_loaded(data, native.ChatMessageToolCall))
        kind = native.ChatMessageToolCallStreamDelta
        return [native.ChatMessageStreamDelta(**_loaded(delta, kind)) for delta in data]


class InnerRequest(Request):
    """Made by a model that wraps another, such as a fallback. It is still one call."""

    layer = "smolagents.inner"


class Deltas(gate.Collector):
    def __init__(self) -> None:
        self._deltas: list[Any] = []

    def add(self, item: Any) -> None:
        self._deltas.append(item)

    def result(self) -> Any:
        return self._deltas


def _translate(item: Any) -> messages.Message:
    """An agent's memory holds tool calls and their results as text, under roles of their own."""
    role = field(item, "role", "value") or field(item, "role")
    parts = messages.content_parts(field(item, "content"))
    words = "".join(part.get("content", "") for part in parts)
    if role == "tool-response":
        return messages.message("tool", [messages.tool_response(None, words)])
    if role != "tool-call":
        return messages.message(role, parts)
    with suppress(ValueError, SyntaxError):
        return messages.from_chat({"tool_calls": ast.literal_eval(words.removeprefix("Calling tools:\n"))})
    return messages.message("assistant", parts)


def _dump(reply: Any) -> object:
    used = reply.token_usage
    return {
        "content": reply.content,
        "tool_calls": reply.tool_calls and [_dump_call(call) for call in reply.tool_calls],
        "usage": used and [used.input_tokens, used.output_tokens],
    }


def _dump_call(call: Any) -> object:
    function = call.function and {"name": call.function.name, "arguments": call.function.arguments}
    index = {"index": call.index} if hasattr(call, "index") else {}
    return {"id": call.id, "type": call.type, "function": function, **index}


def _loaded(data: Any, kind: Callable[..., Any]) -> dict[str, Any]:
    def call(function: Any, **rest: Any) -> Any:
        return kind(function=function and native.ChatMessageToolCallFunction(**function), **rest)

    return {
        "content": data["content"],
        "tool_calls": data["tool_calls"] and [call(**found) for found in data["tool_calls"]],
        "token_usage": data["usage"] and TokenUsage(*data["usage"]),
    }


def _request(model: Any, args: Iterable[Any], kwargs: Any, *, streamed: bool) -> Request:
    kind = InnerRequest if gate.in_model_call() else Request
    parameters = dict(zip(_PARAMETERS, args, strict=False)) | kwargs
    name = field(model, "model_id") or type(model).__name__
    return kind(name, streamed=streamed, model=model, parameters=parameters)


def _generate(wrapped: Callable[..., Any], model: Any, args: Any, kwargs: Any) -> Any:
    return gate.run(_request(model, args, kwargs, streamed=False), lambda: wrapped(*args, **kwargs))


def _generate_stream(wrapped: Callable[..., Any], model: Any, args: Any, kwargs: Any) -> Any:
    call = _request(model, args, kwargs, streamed=True)
    return gate.stream(call, lambda: wrapped(*args, **kwargs), Deltas())


def install(patch: Patcher) -> None:
    patch.wrap_overrides(native.Model, "generate", _generate)
    patch.wrap_overrides(native.Model, "generate_stream", _generate_stream)
