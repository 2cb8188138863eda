"""Model calls, through any client."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from autogen_core import models as native

from mawl import gate
from mawl.gate import Last, current_call, field
from mawl.gate import messages as genai
from mawl.patching import Patcher, Proceed
from mawl_instrumentations.autogen.spans import LAYER

_PROVIDERS = {"anthropic": "anthropic", "azure": "azure.ai.inference", "ollama": "ollama"}


@dataclass(kw_only=True, eq=False)
class Request(gate.ModelCall):
    client: Any
    history: Sequence[Any]
    tools: Sequence[Any]

    layer: ClassVar[str] = LAYER

    def given(self) -> object:
        return gate.History(genai.listed(self.history), _translate)

    def offered(self) -> Sequence[str]:
        return genai.tool_names(self.tools)

    def read(self, result: Any) -> gate.Outcome:
        used = gate.Usage(result.usage.prompt_tokens, result.usage.completion_tokens)
        usage = gate.Usage(0, 0) if result.cached else used if any(used) else None  # zero means unknown
        reason = "tool_calls" if result.finish_reason == "function_calls" else result.finish_reason
        return genai.reply([_said(result, reason)], usage)

    def own_error(self, error: Exception, status: int | None) -> Exception:
        if not any(kind.__name__ == "BaseOpenAIChatCompletionClient" for kind in type(self.client).__mro__):
            return error
        from mawl_instrumentations.openai.errors import client_error

        return client_error(error, status)

    def dump(self, result: Any) -> object:
        return result.model_dump(mode="json")

    def load(self, data: Any) -> Any:
        result = native.CreateResult.model_validate(data)
        if not self.streamed:
            return result
        return [result.content, result] if isinstance(result.content, str) else [result]


class Forwarded(Request):
    """The same request, at the client that another one wraps."""

    layer = f"{LAYER}.wrapped"


def _translate(item: Any) -> Iterator[genai.Message]:
    if isinstance(item, native.FunctionExecutionResultMessage):
        for result in item.content:
            yield genai.message("tool", [genai.tool_response(result.call_id, result.content)])
    elif isinstance(item, native.AssistantMessage):
        yield _said(item)
    else:
        role = "system" if isinstance(item, native.SystemMessage) else "user"
        yield genai.message(role, map(_part, genai.listed(item.content) or filter(None, [item.content])))


def _part(content: Any) -> genai.Part:
    return genai.text(content) if isinstance(content, str) else genai.attachment("image", content.image)


def _said(item: Any, finish_reason: str | None = None) -> genai.Message:
    if isinstance(item.content, str):
        parts = [*([genai.reasoning(item.thought)] if item.thought else []), genai.text(item.content)]
    else:  # beside calls, a thought is the reply's text
        calls = (genai.tool_call(call.id, call.name, call.arguments) for call in item.content)
        parts = [*genai.content_parts(item.thought), *calls]
    return genai.message("assistant", parts, finish_reason)


def _request(client: Any, messages: Any, tools: Any, options: Any, *, streamed: bool) -> Request | None:
    outer = current_call()
    if isinstance(outer, Request) and outer.client is client:
        return None
    real = client.client if isinstance(field(client, "client"), native.ChatCompletionClient) else client
    module = type(real).__module__
    package = module.removeprefix("autogen_ext.models.").partition(".")[0] if "autogen_ext." in module else ""
    # No client says publicly which model it asks. If one of AutoGen's own moves that, its calls must fail.
    settings = real._create_args if package in ("openai", *_PROVIDERS) else field(real, "_create_args")
    return (Forwarded if isinstance(outer, Request) else Request)(
        str(field(options, "model") or field(settings, "model") or type(real).__name__),
        _PROVIDERS.get(package),  # the openai adapter knows better where that client goes
        streamed,
        client=client,
        history=messages,
        tools=tools,
    )


async def _create(proceed: Proceed, self: Any, messages: Any, tools: Any, extra_create_args: Any) -> Any:
    call = _request(self, messages, tools, extra_create_args, streamed=False)
    return await (gate.arun(call, proceed) if call else proceed())


def _create_stream(proceed: Proceed, self: Any, messages: Any, tools: Any, extra_create_args: Any) -> Any:
    call = _request(self, messages, tools, extra_create_args, streamed=True)
    return gate.astream(call, proceed, Last()) if call else proceed()


def install(patch: Patcher) -> None:
    patch.intercept_overrides(native.ChatCompletionClient, "create", _create)
    patch.intercept_overrides(native.ChatCompletionClient, "create_stream", _create_stream)
