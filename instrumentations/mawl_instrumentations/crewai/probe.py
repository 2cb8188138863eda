"""A scripted agent that asks for one tool, for `mawl doctor`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from crewai import Agent, BaseLLM, Task
from crewai.tools import tool


def attempt(function: Callable[[str], str]) -> None:
    replies = iter([f'Action: {function.__name__}\nAction Input: {{"order_id": "4417"}}'])

    class Scripted(BaseLLM):  # type: ignore[misc]
        def call(self, messages: Any, *_: Any, **__: Any) -> str:
            return f"Thought: next\n{next(replies, 'Final Answer: done')}"

        def supports_function_calling(self) -> bool:
            return False

    llm = Scripted(model="scripted")
    agent = Agent(role="clerk", goal="Refund.", backstory="A clerk.", llm=llm, tools=[tool(function)])
    agent.execute_task(Task(description="Refund order 4417.", expected_output="One line."))
