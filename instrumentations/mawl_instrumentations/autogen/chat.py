"""Gives an agent or a team its recorded turns. Each keeps its messages in memory."""

from __future__ import annotations

from mawl import adapters
from mawl.adapters import Stores, Turn

_TEAM = "autogen_agentchat.teams:BaseGroupChat"


class Chat(adapters.Chat):
    kinds = "autogen_agentchat.agents:BaseChatAgent", _TEAM
    unrecorded = "a state that the app loaded before the first turn"

    @staticmethod
    def isolate(stores: Stores) -> None:
        def is_in_memory(store: object) -> bool:
            return type(store).__module__.startswith("autogen_core.")

        stores.forbid("autogen_core.memory:Memory", "add", "clear", unless=is_in_memory)
        context = "autogen_core.model_context:ChatCompletionContext"
        stores.forbid(context, "add_message", "clear", unless=is_in_memory)

    async def say(self, turn: Turn) -> None:
        from autogen_core import CancellationToken

        if not turn.continues:
            is_team = adapters.is_a(self.agent, _TEAM)
            await (self.agent.reset() if is_team else self.agent.on_reset(CancellationToken()))
        await self.agent.run(task=None if turn.resumed else turn.text)
