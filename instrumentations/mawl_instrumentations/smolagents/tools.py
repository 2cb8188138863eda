"""Tool calls. A refusal is raised, so that a CodeAgent's code stops where it was refused."""

from __future__ import annotations

import inspect
import sys
import traceback
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import islice
from typing import Any, ClassVar

import smolagents
from smolagents.agent_types import AgentImage, AgentText, handle_agent_output_types

from mawl import gate
from mawl.gate import denial_in, name_arguments
from mawl.patching import Patcher, Proceed
from mawl_instrumentations.recording import enclosing, is_from, overrides

SANITIZE = "sanitize_inputs_outputs"
_FRAMES = 16  # between a model's request for a tool and that tool, with room for overrides


def plain(value: object) -> object:
    return value.to_raw() if isinstance(value, AgentText) else value


@dataclass(kw_only=True, eq=False)
class Use(gate.ToolCall):
    tool: Any
    sanitized: bool

    layer: ClassVar[str] = "smolagents"

    def read(self, result: Any) -> gate.Outcome:
        return gate.Outcome(self.dump(result))

    def dump(self, result: Any) -> object:
        return result.to_raw() if isinstance(result, AgentImage) else plain(result)

    def load(self, data: Any) -> Any:
        return handle_agent_output_types(data, self.tool.output_type) if self.sanitized else data

    def wrap(self, value: object) -> Any:
        return self.load(value)

    def types(self) -> Iterable[object]:
        return [inspect.unwrap(getattr(self.tool, "forward", self.tool))]

    def state(self) -> Iterable[gate.State]:
        """A model's code passes its own variables, and a tool-calling model names those of the state."""
        run = next((run for run in enclosing(gate.AgentCall) if run.layer == self.layer), None)
        kept = gate.field(run, "agent", "state")
        return [*gate.in_arguments(self.arguments), gate.State("the agent's state", kept)]

    def code(self) -> Iterable[object]:
        forward = gate.field(self.tool, "forward")
        forward = gate.field(forward, "__wrapped__") if is_from(forward, "smolagents.") else forward
        return [forward, *overrides(self.tool, "smolagents.", "__call__", "setup")]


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
        _id_of_call(tool.name),
        server=gate.SERVER_PENDING if type(tool).__module__.startswith("mcpadapt.") else None,
        tool=tool,
        sanitized=bool(kwargs.get(SANITIZE)),
    )
    return gate.run(call, lambda: wrapped(*call.reveal(args), **call.reveal(kwargs)))


def _id_of_call(name: str) -> str | None:
    """A replay needs it to tell equal calls in parallel threads apart. No argument passes it down."""
    if gate.current_layers(Use):
        return None
    for frame, _ in islice(traceback.walk_stack(sys._getframe()), _FRAMES):
        if frame.f_code.co_name == "process_single_tool_call":
            asked = frame.f_locals.get("tool_call")
            return gate.field(asked, "id") if gate.field(asked, "name") == name else None
    return None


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
