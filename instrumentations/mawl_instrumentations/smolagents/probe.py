"""One agent whose scripted model writes code that calls one tool."""

from collections.abc import Callable
from typing import Any

import smolagents


def attempt(tool: Callable[[str], str]) -> None:
    steps = [f"{tool.__name__}('4417')", "final_answer('Done.')"]

    class Scripted(smolagents.Model):  # type: ignore[misc]
        def generate(self, *args: Any, **kwargs: Any) -> Any:
            code = f"<code>{steps.pop(0)}</code>"
            return smolagents.ChatMessage("assistant", code, token_usage=smolagents.TokenUsage(0, 0))

    smolagents.CodeAgent([smolagents.tool(tool)], Scripted(), verbosity_level=-1).run("Refund order 4417.")
