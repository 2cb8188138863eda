"""One scripted tool call, for `mawl doctor`."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from typing import Any

from agents import Agent, Model, ModelResponse, Runner, Usage, function_tool
from openai.types.responses import ResponseFunctionToolCall


def attempt(tool: Callable[[str], str]) -> None:
    arguments = '{"order_id": "4417"}'
    calls = [
        ResponseFunctionToolCall(type="function_call", call_id="1", name=tool.__name__, arguments=arguments)
    ]

    class Scripted(Model):
        async def get_response(self, *args: Any, **kwargs: Any) -> ModelResponse:
            return ModelResponse([calls.pop()] if calls else [], Usage(), None)

        def stream_response(self, *args: Any, **kwargs: Any) -> Any:
            raise NotImplementedError

    tools: list[Any] = [function_tool(tool)]
    agent = Agent(name="clerk", model=Scripted(), tools=tools)
    asyncio.run(Runner.run(agent, "Refund order 4417."))
