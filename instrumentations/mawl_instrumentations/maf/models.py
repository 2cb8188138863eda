"""Model calls."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

from agent_framework import ChatResponse, ChatResponseUpdate, FunctionTool
from agent_framework.exceptions import ChatClientException
from opentelemetry.trace import Span

from mawl import gate, semconv
from mawl.gate import messages as genai
from mawl.patching import Patcher, Proceed
from mawl_instrumentations.maf import LAYER
from mawl_instrumentations.maf.responses import Relay, whole

_COUNTS = ("input", "output", "cache_read_input", "reasoning_output", "cache_creation_input")


@dataclass(kw_only=True, eq=False)
class Request(gate.ModelCall):
    conversation: Any
    options: dict[str, Any]
    relay: Relay

    layer: ClassVar[str] = LAYER

    def given(self) -> object:
        said = genai.content_parts(self.options.get("instructions"))
        return gate.History(self.conversation, _message, [genai.message("system", said)] if said else [])

    def offered(self) -> Sequence[str]:
        return genai.tool_names(self.options.get("tools"))

    def schemas(self) -> Sequence[str]:
        tools = genai.listed(self.options.get("tools"))
        return genai.tool_names([t for t in tools if not isinstance(t, FunctionTool) or t.declaration_only])

    def tool_choice(self) -> object:
        return self.options.get("tool_choice")

    def switch(self, model: str) -> bool:
        self.options["model"] = model
        return True

    def read(self, result: Any) -> gate.Outcome:
        response = whole(result)
        response = self.rebuilt(response) if isinstance(response, dict) else response
        used = response.usage_details
        return genai.reply(
            [_message(message, response.finish_reason) for message in response.messages],
            gate.Usage(*(used.get(f"{count}_token_count") for count in _COUNTS)) if used else None,
            model=response.model,
            response_id=response.response_id,
        )

    def dump(self, result: Any) -> object:
        if self.streamed:
            return [update.to_dict() for update in result.updates]
        return result if isinstance(result, dict) else result.to_dict()

    def load(self, data: Any) -> Any:
        if not self.streamed:
            return data
        shape = self.options.get("response_format")
        updates = [ChatResponseUpdate.from_dict(update) for update in data]
        self.relay.response = ChatResponse.from_updates(updates, output_format_type=shape)
        return updates

    def rebuilt(self, data: dict[str, Any]) -> Any:
        response = ChatResponse.from_dict(data)
        response._response_format = self.options.get("response_format")
        return response

    def own_error(self, error: Exception, status: int | None) -> Exception:
        wrapped: Exception = ChatClientException(str(error), inner_exception=error)
        return wrapped

    def own_span(self) -> Span | None:
        return self.relay.own_span(semconv.CHAT)


def _message(message: Any, finish_reason: str | None = None) -> genai.Message:
    return genai.message(str(message.role), map(_part, message.contents), finish_reason)


def _part(content: Any) -> genai.Part:
    match content.type:
        case "text":
            return genai.text(content.text)
        case "text_reasoning":
            return genai.reasoning(content.text)
        case "function_call":
            return genai.tool_call(content.call_id, content.name, content.arguments)
        case "function_result":
            attached = [item.to_dict() for item in genai.field(content, "items") or () if item.type != "text"]
            return genai.tool_response(content.call_id, content.result, attached)
    return genai.attachment(content.type, content.to_dict())


async def _ask(call: Request, proceed: Callable[[], Any]) -> Any:
    """An interceptor can change plain data, but not the framework's own objects."""

    async def reply() -> Any:
        response = await proceed()
        return response.to_dict() if gate.intercepted() else response

    result = await gate.arun(call, reply)
    return call.rebuilt(result) if isinstance(result, dict) else result


def _respond(
    proceed: Proceed, self: Any, messages: Any, stream: bool, options: Any, client_kwargs: Any
) -> Any:
    options = dict(options or {})
    for tool in genai.listed(options.get("tools")):
        kind = None if isinstance(tool, FunctionTool) else genai.field(tool, "type") or type(tool).__name__
        if kind and kind != "function":
            gate.unseen(
                f"Agent Framework's {kind} tool, which runs at the provider", hosted=kind, definition=tool
            )

    send = partial(proceed, options=options)
    named = genai.field(client_kwargs, "model") or options.get("model")
    call = Request(
        named or getattr(self, "model", None) or "unknown",
        getattr(self, "otel_provider_name", None),
        stream,
        conversation=messages,
        options=options,
        relay=Relay(send),
    )
    return call.relay.stream(call) if stream else _ask(call, send)


def install(patch: Patcher) -> None:
    patch.intercept("agent_framework:BaseChatClient.get_response", _respond)
