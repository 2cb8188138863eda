"""Model calls, on any subclass of `BaseLLM`. A result is text, a list of tool calls or a Pydantic model."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from crewai import LLM, BaseLLM

from mawl import gate
from mawl.gate import encode, field, messages
from mawl.patching import Patcher, Proceed
from mawl_instrumentations.crewai import agents, names, tools
from mawl_instrumentations.crewai.releases import tool_call_info

_KINDS = "prompt", "completion", "cached_prompt", "reasoning", "cache_creation"  # in `Usage`'s order
_counting = threading.RLock()  # agents share an LLM, and so its totals


@dataclass(kw_only=True, eq=False)
class Request(gate.ModelCall):
    llm: Any
    said: Any
    definitions: Any = None  # of the tools that it offers
    agent: Any = None
    response_model: Any = None
    usage: gate.Usage | None = None

    layer: ClassVar[str] = "crewai"

    def given(self) -> object:
        said = self.said
        items = [{"role": "user", "content": said}] if isinstance(said, str) else messages.listed(said)
        return gate.History(items, messages.from_chat)

    def offered(self) -> Sequence[str] | None:
        if self.definitions is None:
            return None  # under ReAct they are in the prompt, and the agent's span lists them
        held = names.held_by(self.agent)
        offered = messages.tool_names(self.definitions)
        return [names.of_tool(held[name]) if name in held else name for name in offered]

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
        shapes = self.response_model, field(self.llm, "response_format")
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
    if not (isinstance(result, list) and result and _is_tool_call(result[0])):
        return []
    return [
        {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}
        for call_id, name, arguments in filter(None, map(tool_call_info, result))
    ]


def _is_tool_call(item: Any) -> bool:
    """A list can also be the result of a function that the LLM has run."""
    keys = ("function", "function_call", *(("input", "arguments") if field(item, "name") else ()))
    return any(field(item, key) is not None for key in keys)


def _request(llm: Any, said: Any, **details: Any) -> Request:
    for name in field(llm, "builtin_tools") or ():
        gate.unseen(f"the {name} tool, which runs at the provider", hosted=name)
    kind = InnerRequest if isinstance(agents.next_step(), Request) else Request
    model, provider = llm if isinstance(llm, str) else llm.model, field(llm, "provider")
    if provider is None and isinstance(llm, LLM | str) and "/" in model:
        provider, model = model.split("/", 1)  # as later releases do
    streamed = llm._effective_stream() if hasattr(llm, "_effective_stream") else field(llm, "stream")
    return kind(model, provider, bool(streamed), llm=llm, said=said, **details)


def _with_gated(proceed: Proceed, functions: Any) -> Any:
    if not functions:
        return proceed()
    return proceed(available_functions={name: tools.gated(name, each) for name, each in functions.items()})


def _call(
    proceed: Proceed,
    self: Any,
    messages: Any,
    tools: Any,
    available_functions: Any,
    from_agent: Any = None,
    response_model: Any = None,
) -> Any:
    call = _request(self, messages, definitions=tools, agent=from_agent, response_model=response_model)
    return gate.run(call, lambda: _with_gated(proceed, available_functions))


async def _acall(
    proceed: Proceed,
    self: Any,
    messages: Any,
    tools: Any,
    available_functions: Any,
    from_agent: Any = None,
    response_model: Any = None,
) -> Any:
    call = _request(self, messages, definitions=tools, agent=from_agent, response_model=response_model)
    return await gate.arun(call, lambda: _with_gated(proceed, available_functions))


def _convert(proceed: Proceed, self: Any) -> Any:
    """Turning an answer into a task's `output_pydantic` or `output_json` can go round `BaseLLM.call`."""
    # The adapters for these clients see the request, and its tokens too. `LLM` sends through LiteLLM.
    by_client = field(self.llm, "provider") in ("openai", "anthropic") and not isinstance(self.llm, LLM)
    if by_client or isinstance(agents.innermost(), Request):
        return proceed()
    return gate.run(_request(self.llm, self.content, response_model=self.model), proceed)


def _totals(llm: Any) -> list[int]:
    summary = BaseLLM.get_token_usage_summary(llm)
    return [field(summary, f"{kind}_tokens") or 0 for kind in _KINDS]


def _count(proceed: Proceed, self: Any) -> Any:
    """By what the LLM's totals gain, since each provider reports tokens in a form of its own."""
    with _counting:
        before, result, after = _totals(self), proceed(), _totals(self)
    if isinstance(call := agents.innermost(), Request) and after != before:
        sent, received, *parts = (new - old for new, old in zip(after, before, strict=True))
        used = gate.Usage(sent, received, *(part or None for part in parts))  # type: ignore[arg-type]
        call.usage = used.plus(call.usage)  # one call can make several requests
    return result


def _count_from_litellm(proceed: Proceed, response_obj: Any) -> Any:
    call = agents.innermost()
    # CrewAI reports with a dict. LiteLLM reports the same request again, from a thread of its own.
    if isinstance(call, Request) and call.usage is None and isinstance(response_obj, dict):
        call.usage = gate.billing.chat_completions(response_obj)
    return proceed()


def install(patch: Patcher) -> None:
    patch.intercept_overrides(BaseLLM, "call", _call)
    patch.intercept("crewai.utilities.internal_instructor:InternalInstructor.to_pydantic", _convert)
    if patch.since("1.0"):
        patch.intercept_overrides(BaseLLM, "_track_token_usage_internal", _count)
    if patch.since("1.7"):
        patch.intercept_overrides(BaseLLM, "acall", _acall)
    if not patch.since("1.8"):
        seam = "crewai.utilities.token_counter_callback:TokenCalcHandler.log_success_event"
        patch.intercept(seam, _count_from_litellm)
