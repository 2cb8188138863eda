"""The call that `mawl doctor` tries, with a scripted model."""

import asyncio
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any
from unittest.mock import AsyncMock

from autogen_core import CancellationToken, FunctionCall
from autogen_core.models import CreateResult, RequestUsage
from autogen_core.tools import FunctionTool


def attempt(tool: Callable[[str], str]) -> None:
    if not find_spec("autogen_agentchat"):  # autogen-core alone has tools, and no agents
        asyncio.run(FunctionTool(tool, "Refunds.").run_json({"order_id": "4417"}, CancellationToken()))
        return
    from autogen_agentchat.agents import AssistantAgent

    asked = [FunctionCall("1", '{"order_id": "4417"}', tool.__name__)]
    model: Any = AsyncMock(model_info={"function_calling": True, "vision": False})
    model.create.return_value = CreateResult(
        finish_reason="function_calls", content=asked, usage=RequestUsage(1, 1), cached=False
    )
    asyncio.run(AssistantAgent("clerk", model, tools=[tool]).run(task="Refund order 4417."))
