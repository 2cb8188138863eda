"""The tools that the client's own runners call."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NoReturn
from weakref import WeakKeyDictionary

import pydantic
from anthropic.lib.tools._beta_functions import BaseFunctionTool, ToolError
from anthropic.lib.tools._toolsets._runnable import member_error_result

from mawl import gate, semconv
from mawl.patching import Patcher
from mawl.policy.decision import PolicyDenied
from mawl_instrumentations.anthropic.api import plain
from mawl_instrumentations.overlays import as_text

Args = tuple[Any, ...]
Kwargs = dict[str, Any]
_TOOLS = "anthropic.lib.tools"

_validators: WeakKeyDictionary[Any, Callable[..., Kwargs]] = WeakKeyDictionary()


class Tool(gate.ToolCall):
    layer = "anthropic"

    def refuse(self, denied: PolicyDenied) -> NoReturn:
        raise ToolError(str(denied)) from denied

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
        return member_error_result(self.use, ToolError(str(denied)))

    def read(self, result: Any) -> gate.Outcome:
        return gate.Outcome(plain(result.get("content")), "tool_error" if result.get("is_error") else None)

    def load(self, data: Any) -> Any:
        return {**data, "tool_use_id": self.use.id}

    def wrap(self, value: object) -> Any:
        return self.load({"type": "tool_result", "content": as_text(value)})

    def revealed(self) -> Any:
        return self.use.model_copy(update={"input": self.reveal(self.use.input)})


def install(patch: Patcher) -> None:
    patch.wrap(f"{_TOOLS}._beta_runner:BaseSyncToolRunner._run_tool", functools.partial(_run_tool, _Gated))
    patch.wrap(
        f"{_TOOLS}._beta_runner:BaseAsyncToolRunner._run_tool", functools.partial(_run_tool, _GatedAsync)
    )
    patch.wrap(f"{_TOOLS}._toolsets._runnable:BetaRunnableToolset.tool_result", _member)
    patch.wrap(f"{_TOOLS}._toolsets._runnable:BetaAsyncRunnableToolset.tool_result", _member_async)
    patch.wrap(f"{_TOOLS}._beta_runner:BaseToolRunner._start_tool_runner_span", _runner_span)
    patch.wrap(f"{_TOOLS}._beta_session_runner:run_runnable_tool", _session_tool)


def _runner_span(wrapped: Callable[..., Any], _: Any, args: Args, kwargs: Kwargs) -> Any:
    """The client's own span calls a runner an agent. In a run it is only the loop of the agent around it."""
    span = wrapped(*args, **kwargs)
    if span is not None and gate.hops.in_run():
        span.set_attribute(semconv.OPERATION, semconv.INVOKE_WORKFLOW)
    return span


class _Gated:
    """Stands in for a tool, so that the gate sees its exception before the runner turns that into text."""

    def __init__(self, tool: Any, call_id: str) -> None:
        self._tool, self._call_id, self.name = tool, call_id, tool.name

    def call(self, given: Any) -> Any:
        call = _call(self._tool, given, self._call_id)
        return gate.run(call, lambda: _whole(self._tool.call(call.reveal(given))))


class _GatedAsync(_Gated):
    async def call(self, given: Any) -> Any:
        call = _call(self._tool, given, self._call_id)

        async def proceed() -> Any:
            return _whole(await self._tool.call(call.reveal(given)))

        return await gate.arun(call, proceed)


def _run_tool(gated: type[_Gated], wrapped: Callable[..., Any], _: Any, args: Args, kwargs: Kwargs) -> Any:
    tool, use = args
    return wrapped(gated(tool, use.id), use, **kwargs)


async def _session_tool(wrapped: Callable[..., Any], _: Any, args: Args, kwargs: Kwargs) -> Any:
    tool, given = args
    call = _call(tool, given, None)

    async def proceed() -> Any:
        return _whole(await wrapped(tool, call.reveal(given), **kwargs))

    return await gate.arun(call, proceed)


def _member(wrapped: Callable[..., Any], _: Any, args: Args, kwargs: Kwargs) -> Any:
    call = _member_call(*args, **kwargs)
    return gate.run(call, lambda: wrapped(call.revealed()))


async def _member_async(wrapped: Callable[..., Any], _: Any, args: Args, kwargs: Kwargs) -> Any:
    call = _member_call(*args, **kwargs)
    return await gate.arun(call, lambda: wrapped(call.revealed()))


def _member_call(tool_use: Any) -> Member:
    return Member(tool_use.name, tool_use.input, tool_use.id, use=tool_use)


def _call(tool: Any, given: Any, call_id: str | None) -> Tool:
    arguments = given if isinstance(given, dict) else {"input": given}
    if isinstance(tool, BaseFunctionTool):
        with suppress(Exception):  # the tool is about to turn these arguments down itself
            arguments = _validator(tool)(**given)
    return Tool(tool.name, arguments, call_id)


def _validator(tool: Any) -> Callable[..., Kwargs]:
    """Gives the arguments as the tool's function will get them: converted, and with its defaults."""
    if tool not in _validators:

        def arguments(**given: Any) -> Kwargs:
            return given

        functools.update_wrapper(arguments, tool.func)
        _validators[tool] = pydantic.validate_call(arguments)
    return _validators[tool]


def _whole(result: Any) -> Any:
    """A generator of blocks does its work as it is read, which the runner would do outside the call."""
    return list(result) if isinstance(result, Iterator) else result
