"""Model calls, on any subclass of `Model`."""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, NoReturn

from smolagents import models as native
from smolagents.monitoring import TokenUsage

from mawl import gate
from mawl.gate import field, messages
from mawl.patching import Patcher, Proceed

_PARAMETERS = ("messages", "stop_sequences", "response_format", "tools_to_call_from")
_last_refusals: ContextVar[list[Exception] | None] = ContextVar("mawl.smolagents.refusals", default=None)


@dataclass(kw_only=True, eq=False)
class Request(gate.ModelCall):
    model: Any
    conversation: object
    tools: Any  # none for a CodeAgent, whose tools are in its prompt

    layer: ClassVar[str] = "smolagents"

    def given(self) -> object:
        return gate.History(messages.listed(self.conversation), _translate)

    def offered(self) -> Sequence[str] | None:
        if self.tools is None:
            return None
        return [name for name in messages.tool_names(self.tools) if name != "final_answer"]

    def schemas(self) -> Sequence[str]:
        return ()

    def read(self, result: Any) -> gate.Outcome:
        reply = native.agglomerate_stream_deltas(result) if self.streamed else result
        told = messages.chat_reply(reply.raw)  # many providers answer in this shape, which says more
        used, usage = reply.token_usage, told.usage
        if usage is None or usage.input_tokens is None:
            known = used and (used.input_tokens or used.output_tokens)  # zero is its word for unknown
            usage = gate.Usage(used.input_tokens, used.output_tokens) if known else None
        said = messages.from_chat(reply, "tool_calls" if reply.tool_calls else "stop") | {"role": "assistant"}
        return gate.Outcome([said], usage=usage, attributes=told.attributes)

    def refuse(self, denied: Exception) -> NoReturn:
        if isinstance(denied, gate.PolicyDenied) and (refusals := _last_refusals.get()) is not None:
            refusals.append(denied)
        raise denied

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


def _translate(item: Any) -> messages.Message:
    """An agent's memory holds tool calls and their results as text, under roles of their own."""
    role = field(item, "role", "value") or field(item, "role")
    parts = messages.content_parts(field(item, "content"))
    words = "".join(part.get("content", "") for part in parts)
    if role == "tool-response":
        return messages.message(
            "tool", [messages.tool_response(None, words, [part for part in parts if "source" in part])]
        )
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


def _request(model: Any, conversation: object, tools: object, *, streamed: bool) -> Request:
    kind = InnerRequest if gate.in_model_call() else Request
    name = field(model, "model_id") or type(model).__name__
    return kind(name, streamed=streamed, model=model, conversation=conversation, tools=tools)


def _generate(proceed: Callable[[], Any], self: Any, messages: object, tools_to_call_from: object) -> Any:
    return gate.run(_request(self, messages, tools_to_call_from, streamed=False), proceed)


def _stream(proceed: Callable[[], Any], self: Any, messages: object, tools_to_call_from: object) -> Any:
    return gate.stream(_request(self, messages, tools_to_call_from, streamed=True), proceed, gate.Kept())


def _undeclared_stream(wrapped: Callable[..., Any], model: Any, args: Any, kwargs: Any) -> Any:
    given = dict(zip(_PARAMETERS, args, strict=False)) | kwargs
    proceed = partial(wrapped, *args, **kwargs)
    return _stream(proceed, model, given.get("messages"), given.get("tools_to_call_from"))


def _last_call(proceed: Proceed) -> Any:
    """After `max_steps`, smolagents would make the agent's answer of any error."""
    refusals: list[Exception] = []
    token = _last_refusals.set(refusals)
    try:
        answer = proceed()
    finally:
        _last_refusals.reset(token)
    if refusals:
        raise refusals[0]
    return answer


def cover(patch: Patcher, model: Any) -> None:
    """Gate the methods that the app has assigned to an agent's model."""
    if not isinstance(model, native.Model):
        gate.unseen(f"the model {type(model).__name__}, which is no smolagents.Model")
        return
    for name, handler in ("generate", _generate), ("generate_stream", _stream):
        if name in vars(model):
            patch.intercept_replaced(model, native.OpenAIModel, name, handler)


def install(patch: Patcher) -> None:
    patch.intercept_overrides(native.Model, "generate", _generate)
    # `Model` does not declare this one, so a subclass must show that it still has that name.
    patch.first("smolagents.models:OpenAIModel.generate_stream")
    patch.wrap_overrides(native.Model, "generate_stream", _undeclared_stream)
    patch.intercept("smolagents.agents:MultiStepAgent.provide_final_answer", _last_call)
