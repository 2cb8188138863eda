"""Model calls, on any subclass of `BaseLLM`. A result is text, a list of tool calls or a Pydantic model."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from crewai.llms.base_llm import BaseLLM
from crewai.types.usage_metrics import UsageMetrics
from crewai.utilities.agent_utils import extract_tool_call_info, is_tool_call_list

from mawl import gate
from mawl.content import encode
from mawl.gate import messages
from mawl.gate.messages import field
from mawl.patching import Patcher
from mawl_instrumentations.crewai import agents, tools

_PARAMETERS = (
    "messages",
    "tools",
    "callbacks",
    "available_functions",
    "from_task",
    "from_agent",
    "response_model",
)


@dataclass(kw_only=True, eq=False)
class Request(gate.ModelCall):
    llm: Any
    parameters: dict[str, Any]
    usage: gate.Usage | None = None

    layer: ClassVar[str] = "crewai"

    def given(self) -> object:
        said = self.parameters.get("messages")
        items = [{"role": "user", "content": said}] if isinstance(said, str) else messages.listed(said)
        return [messages.from_chat(item) for item in items]

    def offered(self) -> Sequence[str] | None:
        if self.parameters.get("tools") is None:
            return None  # under ReAct they are in the prompt
        held = tools.held_by(self.parameters.get("from_agent"))
        names = messages.tool_names(self.parameters["tools"])
        return [tools.name_of(held[name]) if name in held else name for name in names]

    def read(self, result: Any) -> gate.Outcome:
        if calls := _tool_calls(result):
            return messages.reply([messages.from_chat({"tool_calls": calls}, "tool_calls")], self.usage)
        words = result if isinstance(result, str) else encode(result).decode()
        return messages.reply([messages.from_chat({"content": words}, "stop")], self.usage)

    def dump(self, result: Any) -> object:
        return {"reply": _tool_calls(result) or result, "usage": self.usage and list(self.usage)}

    def load(self, data: Any) -> Any:
        self.usage = data["usage"] and gate.Usage(*data["usage"])
        return data["reply"]

    def types(self) -> Iterable[object]:
        shapes = self.parameters.get("response_model"), field(self.llm, "response_format")
        return [shape for shape in shapes if isinstance(shape, type)]

    def own_error(self, error: Exception, status: int | None) -> Exception:
        if self.provider != "openai":
            return error
        from mawl_instrumentations.openai.errors import client_error

        return client_error(error, status)


class InnerRequest(Request):
    """Made by a model that wraps another, such as a fallback. It is still one call."""

    layer = "crewai.inner"


def _tool_calls(result: Any) -> list[dict[str, Any]]:
    """Each provider's own tool calls, in the Chat Completions shape, which CrewAI reads too."""
    if not (isinstance(result, list) and is_tool_call_list(result)):
        return []
    return [
        {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}
        for call_id, name, arguments in filter(None, map(extract_tool_call_info, result))
    ]


def _request(llm: Any, args: Any, kwargs: Any) -> Request:
    for name in field(llm, "builtin_tools") or ():
        gate.unseen(f"the {name} tool, which runs at the provider", hosted=name)
    kind = InnerRequest if isinstance(agents.innermost(), Request) else Request
    parameters = dict(zip(_PARAMETERS, args, strict=False)) | kwargs
    return kind(llm.model, llm.provider, bool(llm._effective_stream()), llm=llm, parameters=parameters)


def _call(wrapped: Callable[..., Any], llm: Any, args: Any, kwargs: Any) -> Any:
    return gate.run(_request(llm, args, kwargs), lambda: wrapped(*args, **kwargs))


async def _acall(wrapped: Callable[..., Any], llm: Any, args: Any, kwargs: Any) -> Any:
    return await gate.arun(_request(llm, args, kwargs), lambda: wrapped(*args, **kwargs))


def _count(wrapped: Callable[..., Any], _: Any, args: Any, kwargs: Any) -> Any:
    result, call = wrapped(*args, **kwargs), agents.innermost()
    used = UsageMetrics.from_provider_dict(args[0] if args else kwargs["usage_data"])
    if isinstance(call, Request) and used and (used.prompt_tokens or used.completion_tokens):
        counts = used.prompt_tokens, used.completion_tokens, used.cached_prompt_tokens, used.reasoning_tokens
        # One call can make several requests.
        sent, received, cached, reasoning = (
            new + (old or 0) for new, old in zip(counts, call.usage or (0, 0, 0, 0), strict=True)
        )
        call.usage = gate.Usage(sent, received, cached or None, reasoning or None)
    return result


def install(patch: Patcher) -> None:
    patch.wrap_overrides(BaseLLM, "call", _call)
    patch.wrap_overrides(BaseLLM, "acall", _acall)
    patch.wrap("crewai.llms.base_llm:BaseLLM._track_token_usage_internal", _count)
