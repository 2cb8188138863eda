"""Gives an agent its recorded turns. It keeps its memory in itself."""

from __future__ import annotations

from mawl import adapters
from mawl.adapters import Turn


class Chat(adapters.Chat):
    kinds = ("smolagents.agents:MultiStepAgent",)

    def say(self, turn: Turn) -> object:
        if isinstance(turn.task, dict) and turn.task.keys() == {"input", "additional_args"}:
            task, more = turn.task["input"], turn.task["additional_args"]
        else:
            task, more = turn.text, None
        return self.agent.run(task, reset=not turn.continues, additional_args=more)
