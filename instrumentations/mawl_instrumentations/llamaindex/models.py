"""Model calls, through any LLM."""

from __future__ import annotations

import sys
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import aclosing
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

from llama_index.core.base.llms import types as native
from llama_index.core.llms.llm import LLM
from llama_index.core.llms.structured_llm import StructuredLLM

from mawl import gate
from mawl.gate import Last, Position, billing, current_call, field, messages
from mawl.patching import Patcher, Proceed

LAYER = "llamaindex"
_COUNTS = ("prompt_tokens", "completion_tokens"), ("input_tokens", "output_tokens")


@dataclass(kw_only=True, eq=False)
class Request(gate.ModelCall):
    llm: Any
    asked: Any  # a prompt, or messages
    tools: Any
    choice: object

    layer: ClassVar[str] = LAYER

    def given(self) -> object:
        if isinstance(self.asked, str):
            return [messages.message("user", [messages.text(self.asked)])]
        return gate.History(messages.listed(self.asked), _translate)

    def offered(self) -> Sequence[str] | None:
        return messages.tool_names(self.tools) if self.tools else None

    def tool_choice(self) -> object:
        return self.choice

    def read(self, result: Any) -> gate.Outcome:
        if result is None:  # an empty stream
            return messages.reply([], None)
        if isinstance(result, native.ChatResponse):
            parts = _translate(result.message)["parts"]
        else:
            parts = [messages.text(result.text)]
        reason = "tool_calls" if any(part["type"] == "tool_call" for part in parts) else "stop"
        said = [messages.message("assistant", parts, reason)]
        model, reply_id = field(result.raw, "model"), field(result.raw, "id")
        return messages.reply(said, _usage(result), model=model, response_id=reply_id)

    def own_error(self, error: Exception, status: int | None) -> Exception:
        if not any(kind.__module__.startswith("llama_index.llms.openai.") for kind in type(self.llm).__mro__):
            return error
        from mawl_instrumentations.openai.errors import client_error

        return client_error(error, status)

    def dump(self, result: Any) -> object:
        if result is None:
            return None
        usage = _usage(result)
        said = result.model_dump(mode="json", include={"message", "text"})
        if "message" in said and (calls := _calls_beside(result.message)):
            said["message"]["additional_kwargs"]["tool_calls"] = calls  # the integration wants its objects
        return {**said, "additional_kwargs": dict(zip(_COUNTS[0], usage or (), strict=False))}

    def types(self) -> list[object]:
        """An integration imports the classes of its provider's tool calls into its own modules."""
        packages = (kind.__module__.rpartition(".")[0] for kind in type(self.llm).__mro__)
        own = tuple(f"{package}." for package in packages if package.startswith("llama_index.llms."))
        modules = (module for name, module in list(sys.modules.items()) if name.startswith(own))
        return [found for module in modules for name, found in vars(module).items() if "ToolCall" in name]

    def load(self, data: Any) -> Any:
        if data is None:
            return []
        result = (native.ChatResponse if "message" in data else native.CompletionResponse)(**data)
        if not self.streamed:
            return result
        result.delta = result.message.content if "message" in data else result.text
        return [result]


class Forwarded(Request):
    """The same request, at the LLM that another one wraps."""

    layer = f"{LAYER}.wrapped"


def _usage(result: Any) -> gate.Usage | None:
    """From the provider's own reply, or else from the two counts that most integrations add to theirs."""
    raw, used = result.raw, field(result.raw, "usage") or field(result.raw, "metadata", "usage")
    is_anthropic = field(used, "input_tokens") and not field(used, "total_tokens")
    readings = (
        billing.anthropic(used) if is_anthropic else billing.chat_completions(raw),
        billing.responses(raw),
        billing.bedrock(used),
        billing.gemini(field(raw, "usage_metadata")),
        *(gate.Usage(*map(result.additional_kwargs.get, names)) for names in _COUNTS),
    )
    return next((usage for usage in readings if usage and usage.input_tokens), None)


def _translate(item: Any) -> messages.Message:
    if item.role == "tool":
        call_id = item.additional_kwargs.get("tool_call_id")
        return messages.message("tool", [messages.tool_response(call_id, item.content, attached_to(item))])
    parts = [_part(block) for block in item.blocks if field(block, "text") != ""]
    return messages.message(item.role.value, [*parts, *map(_tool_call, _calls_beside(item))])


def _part(block: Any) -> messages.Part:
    match block.block_type:
        case "text":
            return messages.text(block.text)
        case "thinking":
            return messages.reasoning(block.content)
        case "tool_call":
            return messages.tool_call(block.tool_call_id, block.tool_name, block.tool_kwargs)
    return messages.attachment(block.block_type, block)


def attached_to(result: Any) -> list[Any]:
    """The blocks of a tool's result that its `content` leaves out."""
    return [block for block in field(result, "blocks") or () if block.block_type != "text"]


def _calls_beside(item: Any) -> list[Any]:
    """An integration that does not make blocks of tool calls keeps them in its provider's form."""
    if any(block.block_type == "tool_call" for block in item.blocks):
        return []
    return list(messages.listed(item.additional_kwargs.get("tool_calls")))


def _tool_call(call: Any) -> messages.Part:
    function = field(call, "function") or call
    arguments = field(function, "arguments") or field(function, "input") or field(function, "args") or {}
    return messages.tool_call(field(call, "id"), field(function, "name"), arguments)


def _request(llm: Any, asked: Any, options: Any, *, streamed: bool) -> Request | None:
    outer = current_call()
    if isinstance(llm, StructuredLLM) or (isinstance(outer, Request) and outer.llm is llm):
        return None  # it only parses another's reply, or one of its methods is calling another
    for tool in messages.tool_names(field(llm, "built_in_tools")):
        gate.unseen(f"the {tool} tool, which runs at the model's provider", hosted=tool)
    # Not from `metadata`, for which some integrations ask their server.
    names = (options.get("model"), field(llm, "model"), field(llm, "model_name"), type(llm).__name__)
    return (Forwarded if isinstance(outer, Request) else Request)(
        next(name for name in names if isinstance(name, str)),
        streamed=streamed,
        llm=llm,
        asked=asked,
        tools=options.get("tools"),
        choice=options.get("tool_choice"),
    )


def _whole(proceed: Proceed, llm: Any, asked: Any) -> Any:
    call = _request(llm, asked, proceed.kwargs, streamed=False)
    return gate.run(call, proceed) if call else proceed()


async def _whole_async(proceed: Proceed, llm: Any, asked: Any) -> Any:
    call = _request(llm, asked, proceed.kwargs, streamed=False)
    return await (gate.arun(call, proceed) if call else proceed())


def _stream(proceed: Proceed, llm: Any, asked: Any) -> Any:
    call = _request(llm, asked, proceed.kwargs, streamed=True)
    return gate.stream(call, proceed, Last(), at=Position()) if call else proceed()


async def _stream_async(proceed: Proceed, llm: Any, asked: Any) -> Any:
    async def pull() -> AsyncIterator[Any]:
        async with aclosing(await proceed()) as replies:
            async for reply in replies:
                yield reply

    call = _request(llm, asked, proceed.kwargs, streamed=True)
    return gate.astream(call, pull, Last(), at=Position()) if call else await proceed()


def _chat(way: Callable[..., Any], proceed: Proceed, self: Any, messages: Any) -> Any:
    return way(proceed, self, messages)


def _complete(way: Callable[..., Any], proceed: Proceed, self: Any, prompt: Any) -> Any:
    return way(proceed, self, prompt)


def install(patch: Patcher) -> None:
    for prefix, way in {"": _whole, "a": _whole_async, "stream_": _stream, "astream_": _stream_async}.items():
        patch.intercept_overrides(LLM, f"{prefix}chat", partial(_chat, way))
        patch.intercept_overrides(LLM, f"{prefix}complete", partial(_complete, way))
