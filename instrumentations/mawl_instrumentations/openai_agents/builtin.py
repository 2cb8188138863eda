"""Shell, apply-patch, custom and computer tools, which the SDK runs in the app by paths of their own.

The gate stands right before the app's executor: after the SDK's own approval, and before it keeps the result.
"""

from __future__ import annotations

import copy
import inspect
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, replace
from functools import partial
from types import SimpleNamespace
from typing import Any

import wrapt
from agents import ApplyPatchResult, ShellResult

from mawl import gate
from mawl.gate.messages import field
from mawl.policy.decision import PolicyDenied
from mawl_instrumentations.openai_agents.tools import LAYER, Args, Kwargs, Wrapped


@dataclass(slots=True, eq=False)
class _Call(gate.ToolCall):
    """A refusal is raised. The SDK gives the model an executor's error as a failed call."""

    layer = LAYER


class _LocalShellCall(_Call):
    def refuse(self, denied: PolicyDenied) -> str:
        return str(denied)  # here an error would end the run


class _ShellCall(_Call):
    def read(self, result: Any) -> gate.Outcome:
        if not isinstance(result, ShellResult):
            return gate.Outcome(result)
        ends = [field(entry, "outcome") for entry in result.output]
        failed = any(field(end, "type") == "timeout" or field(end, "exit_code") for end in ends)
        return gate.Outcome(result.output, "command_failed" if failed else None)

    def types(self) -> Iterable[object]:
        return (ShellResult,)


class _PatchCall(_Call):
    def read(self, result: Any) -> gate.Outcome:
        said = result if isinstance(result, str) else field(result, "output")
        return gate.Outcome(said, "patch_failed" if field(result, "status") == "failed" else None)

    def types(self) -> Iterable[object]:
        return (ApplyPatchResult,)


class _Gated(wrapt.ObjectProxy):  # type: ignore[type-arg]
    """A tool with one attribute replaced. The tool itself is shared between runs, and is left alone."""

    def __init__(self, tool: Any, name: str, value: Any) -> None:
        super().__init__(tool)
        self._self_replaced = name, value

    def __getattr__(self, name: str) -> Any:
        replaced, value = self._self_replaced
        return value if name == replaced else getattr(self.__wrapped__, name)


def _with_gated(kwargs: Kwargs, kind: str, name: str, value: Any) -> Kwargs:
    run = copy.copy(kwargs["call"])
    setattr(run, kind, _Gated(getattr(run, kind), name, value))
    return {**kwargs, "call": run}


async def _through(call: _Call, execute: Callable[[], Any]) -> Any:
    async def proceed() -> Any:
        result = execute()
        return await result if inspect.isawaitable(result) else result

    return await gate.arun(call, proceed)


async def shell(wrapped: Wrapped, _: Any, args: Args, kwargs: Kwargs) -> Any:
    tool = kwargs["call"].shell_tool

    async def executor(request: Any) -> Any:
        call = _ShellCall(tool.name, asdict(request.data.action), request.data.call_id)
        return await _through(call, lambda: tool.executor(replace(request, data=call.reveal(request.data))))

    return await wrapped(*args, **_with_gated(kwargs, "shell_tool", "executor", tool.executor and executor))


async def local_shell(wrapped: Wrapped, _: Any, args: Args, kwargs: Kwargs) -> Any:
    tool = kwargs["call"].local_shell_tool

    async def executor(request: Any) -> Any:
        call = _LocalShellCall(tool.name, request.data.action.model_dump(), request.data.call_id)
        return await _through(call, lambda: tool.executor(replace(request, data=call.reveal(request.data))))

    return await wrapped(*args, **_with_gated(kwargs, "local_shell_tool", "executor", executor))


async def custom(wrapped: Wrapped, _: Any, args: Args, kwargs: Kwargs) -> Any:
    tool = kwargs["call"].custom_tool

    async def invoke(context: Any, text: str) -> Any:
        call = _Call(tool.name, {"input": text}, context.tool_call_id)
        return await _through(call, lambda: tool.on_invoke_tool(context, call.reveal(text)))

    return await wrapped(*args, **_with_gated(kwargs, "custom_tool", "on_invoke_tool", invoke))


async def apply_patch(wrapped: Wrapped, _: Any, args: Args, kwargs: Kwargs) -> Any:
    tool = kwargs["call"].apply_patch_tool

    async def edit(method: str, operation: Any) -> Any:
        arguments = {name: getattr(operation, name) for name in ("type", "path", "diff", "move_to")}
        call = _PatchCall(tool.name, arguments, field(operation, "call_id"))
        apply = getattr(tool.editor, method)
        return await _through(call, lambda: apply(replace(operation, **call.reveal(arguments))))

    editor = SimpleNamespace(**{m: partial(edit, m) for m in ("create_file", "update_file", "delete_file")})
    return await wrapped(*args, **_with_gated(kwargs, "apply_patch_tool", "editor", editor))


async def computer(wrapped: Wrapped, action: Any, args: Args, kwargs: Kwargs) -> Any:
    """The model can be answered with nothing but a screenshot, so a refusal ends the agent."""
    driver, asked = args
    actions = [action._serialize_action_payload(step) for step in action._iter_actions(asked)]
    call = _Call("computer", {"actions": actions}, asked.call_id)
    return await gate.arun(call, lambda: wrapped(driver, call.reveal(asked), **kwargs))
