"""One agent whose scripted model asks for one tool."""

from collections.abc import AsyncGenerator, Callable
from typing import Any

import strands
from strands.models import Model


def attempt(tool: Callable[[str], str]) -> None:
    asked = {"toolUse": {"toolUseId": "1", "name": tool.__name__}}
    replies = [(asked, {"toolUse": {"input": '{"order_id": "4417"}'}}), ({}, {"text": "Done."})]

    class Scripted(Model):  # type: ignore[misc]
        get_config = update_config = structured_output = lambda *_, **__: None

        async def stream(self, *args: Any, **kwargs: Any) -> AsyncGenerator[Any, None]:
            start, delta = replies.pop(0)
            yield {"contentBlockStart": {"start": start}}
            yield {"contentBlockDelta": {"delta": delta}}
            yield {"contentBlockStop": {}}
            yield {"messageStop": {"stopReason": "tool_use" if start else "end_turn"}}

    strands.Agent(Scripted(), tools=[strands.tool(tool)], callback_handler=None)("Refund order 4417.")
