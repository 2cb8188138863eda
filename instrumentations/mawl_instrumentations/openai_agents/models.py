"""Calls to any `Model`. Whatever its provider, the SDK speaks to it in the Responses API's shapes."""

from __future__ import annotations

import copy
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from typing import Any, cast

import agents
import wrapt
from agents import ModelResponse
from openai._models import construct_type
from openai.types.responses import Response, ResponseStreamEvent

from mawl import gate
from mawl.gate import field, messages
from mawl.patching import Proceed
from mawl_instrumentations.openai.apis import response_events
from mawl_instrumentations.openai.errors import client_error
from mawl_instrumentations.openai_agents import runs
from mawl_instrumentations.openai_agents.internals import since
from mawl_instrumentations.openai_agents.tools import LAYER

_PARAMETERS = ("system_instructions", "input", "model_settings", "tools", "output_schema", "handoffs")
# Named as the API names them, so that the client's adapter does not warn of the same tool again.
_HOSTED = {
    agents.CodeInterpreterTool: "code_interpreter",
    agents.FileSearchTool: "file_search",
    agents.HostedMCPTool: "mcp",
    agents.ImageGenerationTool: "image_generation",
    agents.WebSearchTool: "web_search",
}
_SHELL = agents.ShellTool if since("0.5.1") else ()


@dataclass(slots=True, eq=False)
class _ModelCall(gate.ModelCall):
    """Its result is a `ModelResponse`, or the `Response` with which a stream ends."""

    layer = LAYER
    asked: Any = None
    model: Any = None

    def given(self) -> object:
        return messages.responses_history(self.asked["input"], self.asked["system_instructions"])

    def offered(self) -> Sequence[str]:
        return [*(tool.name for tool in self.asked["tools"]), *(h.tool_name for h in self.asked["handoffs"])]

    def schemas(self) -> Sequence[str]:
        return ()

    def switch(self, model: str) -> bool:
        if named := isinstance(getattr(self.model, "model", None), str):
            self.model = copy.copy(self.model)
            self.model.model = model
        return named

    def read(self, result: Any) -> gate.Outcome:
        outcome = messages.responses_reply(result)
        if outcome.usage and not any(outcome.usage[:2]):
            outcome.usage = None  # the SDK writes zeros where the provider gave no counts
        return outcome

    def own_error(self, error: Exception, status: int | None) -> Exception:
        return client_error(error, status)

    def dump(self, result: Any) -> object:
        usage = self.read(result).usage
        return {
            "id": field(result, "id") or field(result, "response_id"),
            "output": [item.to_dict(mode="json", warnings=False) for item in field(result, "output") or ()],
            "usage": usage
            and {
                "input_tokens": usage.input_tokens,
                "output_tokens": usage.output_tokens,
                "total_tokens": (usage.input_tokens or 0) + (usage.output_tokens or 0),
                "input_tokens_details": {
                    "cached_tokens": usage.cache_read_tokens or 0,
                    "cache_write_tokens": usage.cache_write_tokens or 0,
                },
                "output_tokens_details": {"reasoning_tokens": usage.reasoning_tokens or 0},
            },
        }

    def load(self, data: Any) -> Any:
        if self.streamed:
            events = response_events({**data, "status": "completed"})
            return [construct_type(type_=ResponseStreamEvent, value=event) for event in events]
        response = cast(Response, construct_type(type_=Response, value=data))
        usage = agents.Usage(requests=1, **dict(response.usage or {}))
        return ModelResponse(response.output, usage, response.id)


class _Ending(gate.Collector):
    def __init__(self) -> None:
        self._response: Any = None
        self._done: list[Any] = []

    def add(self, item: Any) -> None:
        if item.type == "response.output_item.done":
            self._done.append(item.item)
        elif item.type == "response.completed":
            # Some providers leave the output out of their last event.
            self._response = item.response.model_copy(update={"output": item.response.output or self._done})

    def result(self) -> Any:
        return self._response


class _GatedModel(wrapt.ObjectProxy):  # type: ignore[type-arg]
    """Only the SDK's run loop holds one of these. The app keeps its own model."""

    async def get_response(self, *args: Any, **kwargs: Any) -> Any:
        call = _describe(self.__wrapped__, args, kwargs)
        return await gate.arun(call, lambda: call.model.get_response(*args, **kwargs))

    def stream_response(self, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        call = _describe(self.__wrapped__, args, kwargs, streamed=True)
        return gate.astream(call, lambda: call.model.stream_response(*args, **kwargs), _Ending())

    def _reports_dispatch(self, *, stream: bool) -> bool:
        # If true, the SDK charges the turn when this very object sends, which a proxy never does.
        return False


def _describe(
    model: Any, args: Sequence[Any], kwargs: dict[str, Any], *, streamed: bool = False
) -> _ModelCall:
    asked = dict(zip(_PARAMETERS, args, strict=False)) | kwargs
    for tool in asked["tools"]:
        if isinstance(tool, agents.FunctionTool):
            continue
        hosted = next((name for kind, name in _HOSTED.items() if isinstance(tool, kind)), None)
        if isinstance(tool, _SHELL) and tool.executor is None:
            hosted = "shell"
        if hosted:
            gate.unseen(
                f"the {hosted} tool, which runs at the model's provider",
                hosted=hosted,
                definition=field(tool, "tool_config"),
            )
    name = getattr(model, "model", None) or getattr(model, "model_name", None)  # the second, under Temporal
    name = name if isinstance(name, str) else type(model).__name__
    return _ModelCall(name, streamed=streamed, asked=asked, model=model)


def get_model(proceed: Proceed) -> Any:
    model, run = proceed(), runs.current.get()
    # One for the whole run: the SDK cleans up after each model that it has met, and tells them by identity.
    gated = run.models if run else {}
    if id(model) not in gated:
        gated[id(model)] = _GatedModel(model)
    return gated[id(model)]
