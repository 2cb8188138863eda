"""Tool calls, which include Agent Framework's delegations and hand-offs."""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, ClassVar

from agent_framework import Content, MiddlewareTermination
from agent_framework._mcp import _MCP_IS_TOOL_KEY
from agent_framework.exceptions import ToolExecutionException, UserInputRequiredException
from opentelemetry.trace import Span

from mawl import gate, semconv
from mawl.gate import interceptors, native
from mawl.gate.action import denial_in
from mawl.gate.control import Position
from mawl.gate.messages import field, listed
from mawl.patching import Patcher
from mawl.policy.decision import PolicyDenied
from mawl_instrumentations.maf import LAYER, SCOPE
from mawl_instrumentations.maf.agents import name_of

Proceed = Callable[..., Awaitable[Any]]
_call_id: ContextVar[str | None] = ContextVar("mawl.maf.call_id", default=None)


@dataclass
class Contents:
    """A result made of `Content` objects, as data in which the gate can conceal a secret or plant a fault."""

    items: list[dict[str, Any]]


@dataclass(kw_only=True, eq=False)
class Tool(gate.ToolCall):
    function: Any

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

    def own_span(self) -> Span | None:
        return native.current(SCOPE, semconv.EXECUTE_TOOL)


class Handoff(gate.ToolCall):
    layer = LAYER


def _contents(result: Any) -> list[Any]:
    items = list(listed(result)) or [result]
    return items if all(isinstance(item, Content) for item in items) else []


def _opened(result: Any) -> Any:
    return Contents([item.to_dict() for item in contents]) if (contents := _contents(result)) else result


def _as_received(tool: Any, given: dict[str, Any]) -> dict[str, Any]:
    defaults = {}
    with suppress(TypeError, ValueError):  # not every callable has a signature
        parameters = inspect.signature(tool.func).parameters.values()
        defaults = {p.name: p.default for p in parameters if p.default is not p.empty}
    return {name: value for name, value in (defaults | given).items() if name != tool._context_parameter_name}


async def _invoke(wrapped: Proceed, _: Any, args: Any, kwargs: Any) -> Any:
    """The framework keeps an error's message from the model, and gives up after three errors in a row."""
    call_id = kwargs.get("tool_call_id")
    token = _call_id.set(call_id)
    try:
        return await wrapped(*args, **kwargs)
    except Exception as error:
        if call_id and (denied := denial_in(error)):
            return [Content.from_text(str(denied))]
        raise
    finally:
        _call_id.reset(token)


async def _call(wrapped: Proceed, tool: Any, args: Any, kwargs: Any) -> Any:
    (given,) = args
    call = Tool(tool.name, _as_received(tool, given), _call_id.get(), function=tool.func)
    if agent := getattr(tool, "_wrapped_agent", None):
        call.target = name_of(agent)
    elif field(tool.additional_properties, _MCP_IS_TOOL_KEY):
        call.server = gate.SERVER_PENDING

    async def proceed() -> Any:
        try:
            result = await wrapped(call.reveal(given), **kwargs)
        except ToolExecutionException:
            # A refusal at the MCP client is an error result, which the framework has raised as its own.
            if call.server and (refusal := field(Position().action, "refusal")):
                raise refusal from None
            raise
        return _opened(result) if call.secrets or interceptors.installed else result

    result = await gate.arun(call, proceed)
    return [*map(Content.from_dict, result.items)] if isinstance(result, Contents) else result


async def _hand_off(wrapped: Proceed, middleware: Any, args: Any, kwargs: Any) -> Any:
    context = args[0]
    name = context.function.name
    if (target := middleware._handoff_functions.get(name)) is None:
        return await wrapped(*args, **kwargs)
    call = Handoff(name, {}, context.metadata.get("call_id"), target, "pass_control")
    try:
        return await gate.arun(call, lambda: wrapped(*args, **kwargs))
    except PolicyDenied as denied:
        context.result = [Content.from_text(str(denied))]


def install(patch: Patcher) -> None:
    gate.steering.update({MiddlewareTermination: "ok", UserInputRequiredException: "interrupted"})
    patch.wrap("agent_framework._tools:FunctionTool.invoke", _invoke)
    patch.wrap("agent_framework._tools:FunctionTool._invoke_function", _call)


def install_handoffs(patch: Patcher) -> None:
    patch.wrap("agent_framework_orchestrations._handoff:_AutoHandoffMiddleware.process", _hand_off)
