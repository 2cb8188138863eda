"""One scripted tool call, for `mawl doctor`."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from typing import Any

from agents import Agent, Model, ModelResponse, Runner, Usage, function_tool
from openai.types.responses import ResponseFunctionToolCall


def attempt(tool: Callable[[str], str]) -> None:
    class Scripted(Model):
        async def get_response(self, *args: Any, **kwargs: Any) -> ModelResponse:
            call = ResponseFunctionToolCall(
                type="function_call", call_id="1", name=tool.__name__, arguments='{"order_id": "4417"}'
            )
            return ModelResponse([call], Usage(), None)

        def stream_response(self, *args: Any, **kwargs: Any) -> Any:
            raise NotImplementedError

    tools: list[Any] = [function_tool(tool)]
    agent = Agent(name="clerk", model=Scripted(), tools=tools, tool_use_behavior="stop_on_first_tool")
    asyncio.run(Runner.run(agent, "Refund order 4417."))
