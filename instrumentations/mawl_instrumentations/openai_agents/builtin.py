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

import agents
import wrapt

from mawl import gate
from mawl.gate import PolicyDenied, field
from mawl.patching import Proceed
from mawl_instrumentations.openai_agents.internals import since
from mawl_instrumentations.openai_agents.tools import LAYER

_PATCH_ARGUMENTS = ("type", "path", "diff", "move_to") if since("0.14") else ("type", "path", "diff")


@dataclass(slots=True, eq=False)
class _Call(gate.ToolCall):
    """A refusal is raised. The SDK gives the model an executor's error as a failed call."""

    layer = LAYER


class _LocalShellCall(_Call):
    def refuse(self, denied: PolicyDenied) -> str:
        return str(denied)  # here an error would end the run


class _ShellCall(_Call):
    def read(self, result: Any) -> gate.Outcome:
        if not isinstance(result, agents.ShellResult):
            return gate.Outcome(result)
        ends = [field(entry, "outcome") for entry in result.output]
        failed = any(field(end, "type") == "timeout" or field(end, "exit_code") for end in ends)
        return gate.Outcome(result.output, "command_failed" if failed else None)

    def types(self) -> Iterable[object]:
        return (agents.ShellResult,)


class _PatchCall(_Call):
    def read(self, result: Any) -> gate.Outcome:
        said = result if isinstance(result, str) else field(result, "output")
        return gate.Outcome(said, "patch_failed" if field(result, "status") == "failed" else None)

    def types(self) -> Iterable[object]:
        return (agents.ApplyPatchResult,)


class _Gated(wrapt.ObjectProxy):  # type: ignore[type-arg]
    """A tool with one attribute replaced. The tool itself is shared between runs, and is left alone."""

    def __init__(self, tool: Any, name: str, value: Any) -> None:
        super().__init__(tool)
        self._self_replaced = name, value

    def __getattr__(self, name: str) -> Any:
        replaced, value = self._self_replaced
        return value if name == replaced else getattr(self.__wrapped__, name)


def _with_gated(call: Any, kind: str, name: str, value: Any) -> Any:
    call = copy.copy(call)
    setattr(call, kind, _Gated(getattr(call, kind), name, value))
    return call


async def _through(call: _Call, execute: Callable[[], Any]) -> Any:
    async def proceed() -> Any:
        result = execute()
        return await result if inspect.isawaitable(result) else result

    return await gate.arun(call, proceed)


async def shell(proceed: Proceed, call: Any) -> Any:
    tool = call.shell_tool

    async def executor(request: Any) -> Any:
        ours = _ShellCall(tool.name, asdict(request.data.action), request.data.call_id)
        return await _through(ours, lambda: tool.executor(replace(request, data=ours.reveal(request.data))))

    return await proceed(call=_with_gated(call, "shell_tool", "executor", tool.executor and executor))


async def local_shell(proceed: Proceed, call: Any) -> Any:
    tool = call.local_shell_tool

    async def executor(request: Any) -> Any:
        ours = _LocalShellCall(tool.name, request.data.action.model_dump(), request.data.call_id)
        return await _through(ours, lambda: tool.executor(replace(request, data=ours.reveal(request.data))))

    return await proceed(call=_with_gated(call, "local_shell_tool", "executor", executor))


async def custom(proceed: Proceed, call: Any) -> Any:
    tool = call.custom_tool

    async def invoke(context: Any, text: str) -> Any:
        ours = _Call(tool.name, {"input": text}, context.tool_call_id)
        return await _through(ours, lambda: tool.on_invoke_tool(context, ours.reveal(text)))

    return await proceed(call=_with_gated(call, "custom_tool", "on_invoke_tool", invoke))


async def apply_patch(proceed: Proceed, call: Any) -> Any:
    tool = call.apply_patch_tool

    async def edit(method: str, operation: Any) -> Any:
        arguments = {name: getattr(operation, name) for name in _PATCH_ARGUMENTS}
        ours = _PatchCall(tool.name, arguments, field(operation, "call_id"))
        apply = getattr(tool.editor, method)
        return await _through(ours, lambda: apply(replace(operation, **ours.reveal(arguments))))

    editor = SimpleNamespace(**{m: partial(edit, m) for m in ("create_file", "update_file", "delete_file")})
    return await proceed(call=_with_gated(call, "apply_patch_tool", "editor", editor))


async def computer(proceed: Proceed, tool_call: Any) -> Any:
    return await _use_computer(proceed, tool_call, [tool_call.action.model_dump(exclude_none=True)])


async def computer_batch(proceed: Proceed, self: Any, tool_call: Any) -> Any:
    actions = [self._serialize_action_payload(action) for action in self._iter_actions(tool_call)]
    return await _use_computer(proceed, tool_call, actions)


async def _use_computer(proceed: Proceed, asked: Any, actions: list[Any]) -> Any:
    """The model can be answered with nothing but a screenshot, so a refusal is raised."""
    call = _Call("computer", {"actions": actions}, asked.call_id)
    return await gate.arun(call, lambda: proceed(tool_call=call.reveal(asked)))
