"""Tool calls. A refusal is raised, so that a CodeAgent's code stops where it was refused."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, ClassVar

import smolagents
from smolagents.agent_types import AgentImage, AgentText, handle_agent_output_types

from mawl import gate
from mawl.gate import denial_in, name_arguments
from mawl.patching import Patcher, Proceed

SANITIZE = "sanitize_inputs_outputs"


def plain(value: object) -> object:
    return value.to_raw() if isinstance(value, AgentText) else value


@dataclass(kw_only=True, eq=False)
class Use(gate.ToolCall):
    tool: Any
    sanitized: bool

    layer: ClassVar[str] = "smolagents"

    def read(self, result: Any) -> gate.Outcome:
        return gate.Outcome(result.to_raw() if isinstance(result, AgentImage) else plain(result))

    def dump(self, result: Any) -> object:
        return plain(result)

    def load(self, data: Any) -> Any:
        return handle_agent_output_types(data, self.tool.output_type) if self.sanitized else data

    def wrap(self, value: object) -> Any:
        return self.load(value)

    def types(self) -> Iterable[object]:
        return [inspect.unwrap(getattr(self.tool, "forward", self.tool))]


def _call(wrapped: Callable[..., Any], tool: Any, args: Any, kwargs: Any) -> Any:
    if type(tool) is smolagents.FinalAnswerTool:  # a subclass may do anything, so it is a tool like any other
        return wrapped(*args, **kwargs)
    inputs = getattr(tool, "inputs", {})
    positional, keywords = args, {key: value for key, value in kwargs.items() if key != SANITIZE}
    if len(args) == 1 and not keywords and isinstance(args[0], dict) and args[0].keys() <= inputs.keys():
        positional, keywords = (), args[0]  # as `Tool.__call__` reads it
    call = Use(
        tool.name,
        name_arguments(getattr(tool, "forward", wrapped), positional, keywords, inputs),
        server=gate.SERVER_PENDING if type(tool).__module__.startswith("mcpadapt.") else None,
        tool=tool,
        sanitized=bool(kwargs.get(SANITIZE)),
    )
    return gate.run(call, lambda: wrapped(*call.reveal(args), **call.reveal(kwargs)))


def _execute(proceed: Proceed, tool_name: str) -> Any:
    """An error would drop the results of the step's other calls, and the model would make them again."""
    try:
        return proceed()
    except smolagents.AgentToolExecutionError as error:
        denied = denial_in(error)
        if denied is None or tool_name == "final_answer":
            raise  # whatever `final_answer` returns ends the run
        return str(denied)


def install(patch: Patcher) -> None:
    base = smolagents.tools.BaseTool if patch.since("1.21") else smolagents.Tool
    patch.wrap_overrides(base, "__call__", _call)  # its parameters are each tool's own
    patch.intercept("smolagents.agents:ToolCallingAgent.execute_tool_call", _execute)
