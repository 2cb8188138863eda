"""Gives an agent its recorded turns. Pydantic AI stores nothing: the app passes the history."""

from __future__ import annotations

from typing import Any

from mawl import adapters
from mawl.adapters import Turn


class Chat(adapters.Chat):
    kinds = ("pydantic_ai.agent:AbstractAgent",)

    def __init__(self, agent: Any) -> None:
        self.agent, self._last = agent, None
        self.passes = "`deps`" if agent.deps_type not in (type(None), object) else None

    def types(self) -> list[object]:
        return [self.agent.deps_type]

    async def say(self, turn: Turn) -> None:
        from pydantic_ai import DeferredToolRequests

        last: Any = self._last
        if self.agent.name is None:  # it is named after the app's variable, at its first run
            self.agent.name = turn.agent
        if last and isinstance(last.output, DeferredToolRequests) and turn.answers_a_pause:
            given = {"deferred_tool_results": _results(last.output, turn)}
        else:
            given = {"user_prompt": turn.text}
        history = last.all_messages() if last and turn.continues else None
        self._last = await self.agent.run(message_history=history, **given, **turn.options("deps"))


def _results(waiting: Any, turn: Turn) -> Any:
    from pydantic_ai import DeferredToolResults, ToolDenied

    approved = turn.approvals({call.tool_call_id: call.tool_name for call in waiting.approvals})
    return DeferredToolResults(
        approvals={call: yes or ToolDenied(turn.response_to(call)) for call, yes in approved.items()},
        calls={call.tool_call_id: turn.response_to(call.tool_call_id) for call in waiting.calls},
    )
