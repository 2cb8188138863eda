"""The tools that the client's own runners call."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NoReturn

import pydantic
from anthropic.lib import tools

from mawl import gate
from mawl.gate import PolicyDenied
from mawl_instrumentations.anthropic.api import plain
from mawl_instrumentations.clients import Json
from mawl_instrumentations.overlays import as_text

# A runner that has no `ToolError` shows the model any error's `repr`.
_ToolError: type[Exception] = getattr(tools, "ToolError", RuntimeError)
_FUNCTION_TOOLS = tools.BetaFunctionTool, tools.BetaAsyncFunctionTool


class Tool(gate.ToolCall):
    layer = "anthropic"

    def refuse(self, denied: PolicyDenied) -> NoReturn:
        raise _ToolError(str(denied)) from denied

    def read(self, result: Any) -> gate.Outcome:
        return gate.Outcome(plain(result))

    def wrap(self, value: object) -> Any:
        return as_text(value)


@dataclass(eq=False, kw_only=True)
class Member(gate.ToolCall):
    """An action of a browser or computer toolset. Its result is a whole `tool_result` block."""

    layer = "anthropic"
    use: Any

    def refuse(self, denied: PolicyDenied) -> Any:
        from anthropic.lib.tools._toolsets._runnable import member_error_result

        return member_error_result(self.use, _ToolError(str(denied)))

    def read(self, result: Any) -> gate.Outcome:
        return gate.Outcome(plain(result.get("content")), "tool_error" if result.get("is_error") else None)

    def load(self, data: Any) -> Any:
        return {**data, "tool_use_id": self.use.id}

    def wrap(self, value: object) -> Any:
        return self.load({"type": "tool_result", "content": as_text(value)})

    def revealed(self) -> Any:
        return self.use.model_copy(update={"input": self.reveal(self.use.input)})


class Gated:
    """Stands in for a tool, so that the gate sees its exception before the runner turns that into text."""

    def __init__(self, tool: Any, blocks: Iterable[Any]) -> None:
        self._tool, self._blocks, self.name = tool, blocks, tool.name

    def call(self, given: Any) -> Any:
        call, ready = prepare(self._tool, given, self._blocks)
        return gate.run(call, lambda: whole(ready.call(call.reveal(given))))


class GatedAsync(Gated):
    async def call(self, given: Any) -> Any:
        call, ready = prepare(self._tool, given, self._blocks)

        async def proceed() -> Any:
            return whole(await ready.call(call.reveal(given)))

        return await gate.arun(call, proceed)


def prepare(tool: Any, given: Any, blocks: Iterable[Any] = ()) -> tuple[Tool, Any]:
    """The call to decide, and the tool to make it on. `blocks` are those of the reply that asks for it.

    A function's arguments are validated here, so that rules see them as it will. The tool that is returned
    then reuses the outcome, since the app's validators must not run twice.
    """
    call_id = next((block.id for block in blocks if block.type == "tool_use" and block.input is given), None)
    call = Tool(tool.name, given if isinstance(given, dict) else {"input": given}, call_id)
    if not isinstance(tool, _FUNCTION_TOOLS) or not isinstance(given, dict):
        return call, tool
    validate, validating, errors = _validator(tool), tool._func_with_validate, []
    try:
        call.arguments = validate(**given)
    except Exception as error:
        errors.append(error)

    def validated(**asked: Any) -> Any:
        if call.secrets:  # the validators have seen only the references
            return validating(**asked)
        if errors:
            raise errors.pop()
        return tool.func(**call.arguments)

    if all(type(tool).call is not kind.call for kind in _FUNCTION_TOOLS):
        return call, tool  # the app's own `call` may change the arguments, or the tool
    ready = copy.copy(tool)
    ready._func_with_validate = validated
    return call, ready


def _validator(tool: Any) -> Callable[..., Json]:
    """Gives the arguments converted and with their defaults. It is kept on the tool, to be freed with it."""
    if "_mawl_validator" not in vars(tool):
        tool._mawl_validator = pydantic.validate_call(_echo(tool.func))
    return tool._mawl_validator  # type: ignore[no-any-return]


def _echo(function: Callable[..., Any]) -> Callable[..., Json]:
    """A function of the same signature that returns its keyword arguments."""
    if isinstance(function, functools.partial):
        return functools.partial(_echo(function.func), *function.args, **function.keywords)
    return functools.wraps(function, updated=())(lambda *_, **given: given)


def whole(result: Any) -> Any:
    """A generator of blocks does its work as it is read, which the runner would do outside the call."""
    return list(result) if isinstance(result, Iterator) else result
