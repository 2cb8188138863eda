"""The call that `mawl doctor` tries, with a scripted model."""

import asyncio
from collections.abc import Callable
from typing import Any

from agent_framework import Agent, BaseChatClient, ChatResponse, Content, FunctionInvocationLayer, Message


def attempt(tool: Callable[[str], str]) -> None:
    asked = Content.from_function_call("1", tool.__name__, arguments={"order_id": "4417"})
    script = iter([asked, Content.from_text("Done.")])

    class Scripted(FunctionInvocationLayer, BaseChatClient):  # type: ignore[misc]
        async def _inner_get_response(self, **_: Any) -> Any:
            return ChatResponse(messages=[Message("assistant", [next(script)])])

    async def main() -> None:  # some releases need `run` called in the task that awaits it
        await Agent(Scripted(), name="clerk", tools=[tool]).run("Refund order 4417.")

    asyncio.run(main())
