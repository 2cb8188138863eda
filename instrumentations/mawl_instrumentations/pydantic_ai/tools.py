"""Tool calls and output functions."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, NoReturn

from opentelemetry import trace
from pydantic_ai import (
    AbstractToolset,
    CombinedToolset,
    FunctionToolset,
    RunContext,
    WrapperToolset,
    exceptions,
)
from pydantic_ai import messages as native

from mawl import gate, semconv
from mawl.gate import PolicyDenied, field
from mawl.patching import Patcher, Proceed
from mawl_instrumentations.pydantic_ai import LAYER
from mawl_instrumentations.pydantic_ai.spans import native_span
from mawl_instrumentations.recording import overrides

_HAS_TOOL_FAILED = hasattr(exceptions, "ToolFailed")
_Answer = exceptions.ToolFailedError if _HAS_TOOL_FAILED else exceptions.ToolRetryError
_MCP_MODULES = ("pydantic_ai.mcp", "pydantic_ai.toolsets.fastmcp")


class Tool(gate.ToolCall):
    layer = LAYER
    function: object = None
    deps: object = None
    route: tuple[Any, Any] = None, None  # the outermost toolset, and its record of the tool

    def refuse(self, denied: PolicyDenied) -> NoReturn:
        # Not ModelRetry, which would end the run at the second denial.
        raise (exceptions.ToolFailed(str(denied)) if _HAS_TOOL_FAILED else self.answer(denied)) from denied

    def answer(self, denied: PolicyDenied) -> Any:
        """A refusal in the form that the tool manager gives a tool's failure."""
        to: Any = {"tool_name": self.name, **({"tool_call_id": self.call_id} if self.call_id else {})}
        if _HAS_TOOL_FAILED:
            return exceptions.ToolFailedError(
                native.ToolReturnPart(content=str(denied), outcome="failed", **to)
            )
        return exceptions.ToolRetryError(native.RetryPromptPart(str(denied), **to))

    def read(self, result: Any) -> gate.Outcome:
        if isinstance(result, native.ToolReturn):
            return gate.Outcome(result.return_value, attached=result.content)
        return gate.Outcome(result)

    def hands_over(self, error: BaseException) -> bool:
        return isinstance(error, exceptions.CallDeferred)

    def types(self) -> Iterable[object]:
        return self.function, native.ToolReturn, native.MultiModalContent, native.ModelRequestPart

    def state(self) -> Iterable[gate.State]:
        return [gate.State("the deps of the run's context", self.deps)]

    def code(self) -> Iterable[object]:
        yield self.function
        toolset, tool = self.route
        while toolset is not None:
            yield from overrides(toolset, "pydantic_ai.", "call_tool")
            if isinstance(toolset, CombinedToolset):
                toolset, tool = tool.source_toolset, tool.source_tool
            else:
                toolset = field(toolset, "wrapped")

    def own_span(self) -> trace.Span | None:
        return native_span(semconv.EXECUTE_TOOL)


@dataclass(kw_only=True, eq=False)
class InnerTool(Tool):
    """The same call, after the app's wrapper toolsets have had their say on its arguments."""

    toolset: type

    @property
    def layer(self) -> str:  # type: ignore[override]
        return f"{LAYER}.{self.toolset.__qualname__}"


class ExternalTool(Tool):
    inert = True

    def refuse(self, denied: PolicyDenied) -> NoReturn:
        raise self.answer(denied) from denied


class OutputFunction(Tool):
    def refuse(self, denied: PolicyDenied) -> NoReturn:
        raise exceptions.ModelRetry(str(denied)) from denied  # the only error here that the model gets to see


class _Progress(NamedTuple):
    """How far the current call has come through the toolsets."""

    name: str  # as the model knows it; wrapper toolsets rename tools
    call: tuple[str | None, str | None]  # the ids of its run and of itself
    arrived: bool  # at its function, so that any further call is another


_progress: ContextVar[_Progress | None] = ContextVar("mawl.pydantic_ai.tool", default=None)


def _progress_of(ctx: RunContext[Any]) -> _Progress | None:
    progress = _progress.get()
    return progress if progress and progress.call == (ctx.run_id, ctx.tool_call_id) else None


async def _at(progress: _Progress | None, proceed: Callable[[], Awaitable[Any]]) -> Any:
    token = _progress.set(progress)
    try:
        return await proceed()
    finally:
        _progress.reset(token)


async def _execute(proceed: Proceed) -> Any:
    """A toolset may run another tool through a manager of its own, and under the same call id."""
    return await _at(None, proceed)


async def _call_tool(
    proceed: Proceed, self: object, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: Any
) -> Any:
    outer = _progress_of(ctx)
    if outer and not outer.arrived:
        if isinstance(self, WrapperToolset | CombinedToolset):
            return await proceed()
        call: Tool = InnerTool(outer.name, tool_args, ctx.tool_call_id, toolset=type(self))
    elif field(tool, "tool_def", "kind") == "output":  # in older releases these pass the toolsets too
        return await proceed()
    else:
        source = _source(tool)
        server = gate.SERVER_PENDING if _is_mcp(field(source, "toolset")) else None
        # A tool that calls another passes on its own context, whose id is not this call's.
        call = Tool(name, tool_args, None if outer else ctx.tool_call_id, server=server)
        call.function, call.deps = field(source, "call_func", "__self__", "function"), ctx.deps
        call.route = self, tool

    def send() -> Awaitable[Any]:
        progress = _Progress(call.name, (ctx.run_id, ctx.tool_call_id), isinstance(self, FunctionToolset))
        return _at(progress, lambda: proceed(tool_args=call.reveal(tool_args)))

    return await gate.arun(call, send)


def _source(tool: Any) -> Any:
    while hasattr(tool, "source_tool"):
        tool = tool.source_tool
    return tool


def _is_mcp(toolset: Any) -> bool:
    while hasattr(toolset, "wrapped"):
        toolset = toolset.wrapped
    return any(kind.__module__ in _MCP_MODULES for kind in type(toolset).__mro__)


async def _validate(proceed: Proceed) -> Any:
    """A valid call to an external tool is handed to the app, so this is the last chance to refuse it."""
    validated = await proceed()
    if not validated.args_valid or validated.tool.tool_def.kind != "external":
        return validated

    async def defer() -> NoReturn:
        raise exceptions.CallDeferred

    call = ExternalTool(validated.call.tool_name, validated.validated_args, validated.call.tool_call_id)
    try:
        await gate.arun(call, defer)
    except exceptions.CallDeferred:
        pass
    except _Answer as error:
        return replace(validated, args_valid=False, validated_args=None, validation_error=error)
    return validated


async def _call_function(proceed: Proceed, self: Any, args_dict: dict[str, Any], ctx: RunContext[Any]) -> Any:
    """A function that no toolset has brought here is an output function."""
    if (outer := _progress_of(ctx)) and outer.arrived:
        return await proceed()
    name = ctx.tool_name or _name(self.function)
    call = OutputFunction(name, args_dict, ctx.tool_call_id, mode="pass_control")
    call.function, call.deps = self.function, ctx.deps
    return await gate.arun(call, lambda: proceed(args_dict=call.reveal(args_dict)))


async def _call_choice(proceed: Proceed, action: Any) -> Any:
    function, bound = (action.func, action.keywords) if isinstance(action, partial) else (action, {})
    call = OutputFunction(_name(function), bound, mode="pass_control")
    call.function = function
    return await gate.arun(call, proceed)


def _name(function: object) -> str:
    return getattr(function, "__name__", "output_function")


def install(patch: Patcher) -> None:
    patch.intercept("pydantic_ai.tool_manager:ToolManager.validate_tool_call", _validate)
    patch.intercept("pydantic_ai.tool_manager:ToolManager.execute_tool_call", _execute)
    patch.intercept_overrides(AbstractToolset, "call_tool", _call_tool)
    patch.intercept("pydantic_ai._function_schema:FunctionSchema.call", _call_function)
    if patch.since("2.46"):
        patch.intercept("pydantic_ai._output:execute_choice_action", _call_choice)
