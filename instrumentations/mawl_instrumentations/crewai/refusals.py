"""How a model is told that its tool call was refused.

It is never by an error, which ReAct answers by calling the tool six times. From 1.15.9 it is a
`ToolFailure`. Earlier releases have only text, which they would cache and take for an agent's answer.
"""

from __future__ import annotations

from functools import partial
from typing import Any

from crewai.tools.base_tool import BaseTool
from crewai.tools.structured_tool import CrewStructuredTool

from mawl.patching import Patcher, Proceed
from mawl_instrumentations.crewai import agents
from mawl_instrumentations.crewai.releases import ToolFailure, since

_HAS_FAILURES = since("1.15.9")


class Refusal(str):
    __slots__ = ()


def refusal(reason: str, tool: Any, run: agents.Run | None) -> Any:
    if run:
        run.refused_tool = tool.name
    return ToolFailure(message=reason) if _HAS_FAILURES else Refusal(reason)


class _ResultAsAnswer:
    """A tool's `result_as_answer`, which reads as false in a run that has just been refused that tool.

    Each of CrewAI's agent loops reads it after the call. The tool itself is shared, and is left as it is.
    """

    def __get__(self, tool: Any, kind: type) -> Any:
        if tool is None or "result_as_answer" not in vars(tool):
            raise AttributeError("result_as_answer")  # as on any Pydantic class
        if (value := vars(tool)["result_as_answer"]) and (run := agents.current()):
            return run.refused_tool != tool.name
        return value

    def __set__(self, tool: Any, value: Any) -> None:
        vars(tool)["result_as_answer"] = value


def _add_to_cache(proceed: Proceed, output: Any) -> Any:
    return None if isinstance(output, Refusal) else proceed()


def install(patch: Patcher) -> None:
    if _HAS_FAILURES:
        return
    patch.intercept("crewai.agents.cache.cache_handler:CacheHandler.add", _add_to_cache)
    for kind in BaseTool, CrewStructuredTool:
        kind.result_as_answer = _ResultAsAnswer()
        patch.on_undo(partial(delattr, kind, "result_as_answer"))
