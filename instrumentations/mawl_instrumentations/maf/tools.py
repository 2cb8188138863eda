"""Tool calls, which include Agent Framework's delegations and hand-offs."""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import Callable, Iterable
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

from agent_framework import Content, FunctionTool, MiddlewareTermination, _mcp
from agent_framework.exceptions import ToolExecutionException, UserInputRequiredException
from opentelemetry.trace import Span

from mawl import gate, semconv
from mawl.gate import PolicyDenied, denial_in, field, listed, native
from mawl.patching import Patcher, Proceed, signature
from mawl_instrumentations.maf import LAYER, SCOPE
from mawl_instrumentations.maf.agents import name_of

# The tool whose `invoke` is about to call it, and the id that the model gave the call.
_invoked: ContextVar[tuple[Any, str | None]] = ContextVar("mawl.maf.invoked", default=(None, None))


@dataclass
class Contents:
    """A result made of `Content` objects, as data in which the gate can conceal a secret or plant a fault."""

    items: list[dict[str, Any]]


@dataclass(kw_only=True, eq=False)
class Tool(gate.ToolCall):
    function: Any
    context: Any = None

    layer: ClassVar[str] = LAYER

    def read(self, result: Any) -> gate.Outcome:
        if not isinstance(opened := _opened(result), Contents):
            return gate.Outcome(result)
        said = [item["text"] if item["type"] == "text" else item for item in opened.items]
        return gate.Outcome(said[0] if len(said) == 1 else said)

    def dump(self, result: Any) -> object:
        return _opened(result)

    def types(self) -> Iterable[object]:
        return [self.function, Contents]

    def state(self) -> Iterable[gate.State]:
        yield gate.State("the session's state", field(self.context, "session", "state"))
        yield gate.State("the arguments of the run's context", field(self.context, "kwargs"))

    def own_span(self) -> Span | None:
        return native.current(SCOPE, semconv.EXECUTE_TOOL)


class Handoff(gate.ToolCall):
    layer = LAYER


def _contents(result: Any) -> list[Any]:
    items = list(listed(result)) or [result]
    return items if all(isinstance(item, Content) for item in items) else []


def _opened(result: Any) -> Any:
    return Contents([item.to_dict() for item in contents]) if (contents := _contents(result)) else result


def _defaults(function: Any) -> dict[str, Any]:
    with suppress(TypeError, ValueError):  # not every callable has a signature
        parameters = signature(function).parameters.values()
        return {p.name: p.default for p in parameters if p.default is not p.empty}
    return {}


def _describe(tool: Any, given: dict[str, Any], call_id: str | None, mcp_mark: str) -> Tool:
    # Before 1.19 a server's prompts have the same mark as its tools, and only they are partials.
    over_mcp = field(tool.additional_properties, mcp_mark) and not isinstance(tool.func, partial)
    arguments = dict(given) if over_mcp else _defaults(tool.func) | given
    arguments.pop(tool._context_parameter_name, None)
    call = Tool(
        tool.name, arguments, call_id, function=tool.func, context=given.get(tool._context_parameter_name)
    )
    if over_mcp:
        call.server = gate.SERVER_PENDING
    elif str(field(tool.func, "__code__", "co_qualname")).startswith("BaseAgent.as_tool."):
        # Only the closure names the agent in every release, and the tool may be older than any patch.
        cell = tool.func.__closure__[tool.func.__code__.co_freevars.index("self")]
        call.target = name_of(cell.cell_contents)
    return call


async def _invoke(proceed: Proceed, self: Any, tool_call_id: str | None) -> Any:
    """The framework keeps an error's message from the model, and gives up after three errors in a row."""
    token = _invoked.set((self, tool_call_id))
    try:
        return await proceed()
    except Exception as error:
        if tool_call_id and (denied := denial_in(error)):
            return [Content.from_text(str(denied))]
        raise
    finally:
        _invoked.reset(token)


def _call(mcp_mark: str, proceed: Proceed, self: Any) -> Any:
    """Hands `invoke` a coroutine, which it awaits on the event loop even if it called from a thread."""
    invoked, call_id = _invoked.get()
    if invoked is not self:  # the app is using it as a plain function
        return proceed()
    call = _describe(self, proceed.kwargs, call_id, mcp_mark)
    return _run(call, proceed, threaded=asyncio._get_running_loop() is None)


async def _run(call: Tool, proceed: Proceed, *, threaded: bool) -> Any:
    async def run() -> Any:
        function: Callable[[], Any] = partial(proceed.function, **call.reveal(proceed.kwargs))
        try:
            result = await asyncio.to_thread(function) if threaded else function()
            result = await result if inspect.isawaitable(result) else result
        except ToolExecutionException:
            # A refusal at the MCP client is an error result, which the framework has raised as its own.
            if call.server and (refusal := gate.Position().refusal):
                raise refusal from None
            raise
        return _opened(result) if call.secrets or gate.intercepted() else result

    _invoked.set((None, None))
    result = await gate.arun(call, run)
    return [*map(Content.from_dict, result.items)] if isinstance(result, Contents) else result


async def _hand_off(proceed: Proceed, self: Any, context: Any) -> Any:
    name = context.function.name
    if (target := self._handoff_functions.get(name)) is None:
        return await proceed()
    call = Handoff(name, {}, context.metadata.get("call_id"), target, "pass_control")
    try:
        return await gate.arun(call, proceed)
    except PolicyDenied as denied:
        context.result = [Content.from_text(str(denied))]


def install(patch: Patcher) -> None:
    gate.steering.update({MiddlewareTermination: "ok", UserInputRequiredException: "interrupted"})
    mcp_mark = _mcp._MCP_IS_TOOL_KEY if patch.since("1.19") else _mcp._MCP_REMOTE_NAME_KEY
    patch.intercept("agent_framework:FunctionTool.invoke", _invoke)
    patch.intercept_overrides(FunctionTool, "__call__", partial(_call, mcp_mark))


def install_handoffs(patch: Patcher) -> None:
    patch.intercept("agent_framework_orchestrations._handoff:_AutoHandoffMiddleware.process", _hand_off)
