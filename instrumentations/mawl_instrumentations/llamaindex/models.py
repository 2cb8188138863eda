"""Model calls, through any LLM."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import aclosing
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

from llama_index.core.base.llms import types as native
from llama_index.core.llms.llm import LLM
from llama_index.core.llms.structured_llm import StructuredLLM

from mawl import gate
from mawl.gate import messages
from mawl.gate.control import Position, current_call
from mawl.gate.messages import field
from mawl.gate.streams import Last
from mawl.patching import Patcher

LAYER = "llamaindex"
_COUNTS = ("prompt_tokens", "completion_tokens"), ("input_tokens", "output_tokens")


@dataclass(kw_only=True, eq=False)
class Request(gate.ModelCall):
    llm: Any
    asked: Any  # a prompt, or messages
    tools: Any

    layer: ClassVar[str] = LAYER

    def given(self) -> object:
        if isinstance(self.asked, str):
            return [messages.message("user", [messages.text(self.asked)])]
        return [_translate(item) for item in messages.listed(self.asked)]

    def offered(self) -> Sequence[str] | None:
        return messages.tool_names(self.tools) if self.tools else None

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
        return {**said, "additional_kwargs": dict(zip(_COUNTS[0], usage or (), strict=False))}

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
    """Each integration has its own place for the counts."""
    for holder in (field(result.raw, "usage"), result.additional_kwargs):
        for sent, received in _COUNTS:
            if field(holder, sent):
                cached = field(holder, f"{sent}_details", "cached_tokens")
                return gate.Usage(field(holder, sent), field(holder, received), cached or None)
    return None


def _translate(item: Any) -> messages.Message:
    if item.role == "tool":
        answer = messages.tool_response(item.additional_kwargs.get("tool_call_id"), item.content)
        return messages.message("tool", [answer])
    return messages.message(item.role.value, (_part(b) for b in item.blocks if field(b, "text") != ""))


def _part(block: Any) -> messages.Part:
    if isinstance(block, native.TextBlock):
        return messages.text(block.text)
    if isinstance(block, native.ThinkingBlock):
        return messages.reasoning(block.content)
    if isinstance(block, native.ToolCallBlock):
        return messages.tool_call(block.tool_call_id, block.tool_name, block.tool_kwargs)
    return {"type": block.block_type}


def _request(llm: Any, args: Any, kwargs: Any, *, streamed: bool) -> Request | None:
    outer = current_call()
    if isinstance(llm, StructuredLLM) or (isinstance(outer, Request) and outer.llm is llm):
        return None  # it only parses another's reply, or one of its methods is calling another
    for tool in messages.tool_names(field(llm, "built_in_tools")):
        gate.unseen(f"the {tool} tool, which runs at the model's provider", hosted=tool)
    # Not from `metadata`, for which some integrations ask their server.
    names = (kwargs.get("model"), field(llm, "model"), field(llm, "model_name"), type(llm).__name__)
    return (Forwarded if isinstance(outer, Request) else Request)(
        next(name for name in names if isinstance(name, str)),
        streamed=streamed,
        llm=llm,
        asked=args[0] if args else kwargs.get("messages", kwargs.get("prompt")),
        tools=kwargs.get("tools"),
    )


def _whole(wrapped: Callable[..., Any], llm: Any, args: Any, kwargs: Any) -> Any:
    call, proceed = _request(llm, args, kwargs, streamed=False), partial(wrapped, *args, **kwargs)
    return gate.run(call, proceed) if call else proceed()


async def _whole_async(wrapped: Callable[..., Any], llm: Any, args: Any, kwargs: Any) -> Any:
    call, proceed = _request(llm, args, kwargs, streamed=False), partial(wrapped, *args, **kwargs)
    return await (gate.arun(call, proceed) if call else proceed())


def _stream(wrapped: Callable[..., Any], llm: Any, args: Any, kwargs: Any) -> Any:
    call, proceed = _request(llm, args, kwargs, streamed=True), partial(wrapped, *args, **kwargs)
    return gate.stream(call, proceed, Last(), at=Position()) if call else proceed()


async def _stream_async(wrapped: Callable[..., Any], llm: Any, args: Any, kwargs: Any) -> Any:
    async def proceed() -> AsyncIterator[Any]:
        async with aclosing(await wrapped(*args, **kwargs)) as replies:
            async for reply in replies:
                yield reply

    call = _request(llm, args, kwargs, streamed=True)
    return gate.astream(call, proceed, Last(), at=Position()) if call else await wrapped(*args, **kwargs)


def install(patch: Patcher) -> None:
    for prefix, wrapper in {
        "": _whole,
        "a": _whole_async,
        "stream_": _stream,
        "astream_": _stream_async,
    }.items():
        patch.wrap_overrides(LLM, f"{prefix}chat", wrapper)
        patch.wrap_overrides(LLM, f"{prefix}complete", wrapper)
