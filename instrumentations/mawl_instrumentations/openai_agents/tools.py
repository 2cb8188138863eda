"""Function tools, which is also what agents as tools and MCP tools are."""

from __future__ import annotations

import inspect
import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any

import agents
from agents import FunctionTool, ToolOutputFileContent, ToolOutputImage, ToolOutputText
from agents.agent_tool_state import get_agent_tool_state_scope, peek_agent_tool_run_result
from agents.tool import ToolOriginType, _FunctionToolInvocationResult

from mawl import gate
from mawl.gate.action import denial_in
from mawl.gate.interceptors import is_staged
from mawl.gate.messages import field, parsed
from mawl.gate.recording import error_type
from mawl.policy.decision import PolicyDenied

LAYER = "openai_agents"
Wrapped = Callable[..., Any]
Args = tuple[Any, ...]
Kwargs = dict[str, Any]

_running: ContextVar[_FunctionCall | None] = ContextVar("mawl.openai_agents.tool", default=None)


@dataclass(slots=True, eq=False)
class _FunctionCall(gate.ToolCall):
    layer = LAYER
    error: str | None = None  # the type of one that the SDK has turned into text for the model
    paused: bool = False
    tool: Any = None
    unsent: tuple[str, str] | None = None  # its name and arguments, until they reach `on_invoke_tool`

    def refuse(self, denied: PolicyDenied) -> Any:
        return _FunctionToolInvocationResult(str(denied), is_sdk_generated_error=True)

    def report(self, error: Exception) -> Any:
        raise error  # on to the tool's `failure_error_function`, which may have to be awaited

    def read(self, result: Any) -> gate.Outcome:
        error = self.error or ("tool_error" if result.is_sdk_generated_error else None)
        return gate.Outcome(result.output, error, paused=self.paused)

    def dump(self, result: Any) -> object:
        output = result.output
        shown = None if isinstance(output, str | dict | list) else str(output)
        return {"output": output, "shown": shown, "error": self.read(result).error}

    def load(self, data: Any) -> Any:
        self.error, output = data["error"], data["output"]
        if data["shown"] is not None and isinstance(output, str | dict | list):
            output = data["shown"]  # it was not rebuilt, and the model is shown its `str` anyway
        return _FunctionToolInvocationResult(output, is_sdk_generated_error=bool(self.error))

    def wrap(self, value: object) -> Any:
        return _FunctionToolInvocationResult(value)

    def types(self) -> Iterable[object]:
        return field(self.tool, "__wrapped__"), ToolOutputText, ToolOutputImage, ToolOutputFileContent


class _DirectCall(_FunctionCall):
    """The app's own call of `on_invoke_tool`. If it is a wrapper's, this joins the call that it wraps."""

    layer = f"{LAYER}.direct"

    def refuse(self, denied: PolicyDenied) -> Any:
        raise denied


async def invoke(wrapped: Wrapped, _: Any, args: Args, kwargs: Kwargs) -> Any:
    def send(arguments: str) -> Any:
        return wrapped(*args, **{**kwargs, "arguments": arguments})

    return await _through(
        _FunctionCall, kwargs["function_tool"], kwargs["context"], kwargs["arguments"], send
    )


async def invoke_directly(wrapped: Wrapped, invoker: Any, args: Args, kwargs: Kwargs) -> Any:
    tool, call = invoker._function_tool, _running.get()
    context, written = (*args, *(kwargs[name] for name in ("ctx", "input") if name in kwargs))
    if call and call.unsent == (tool.name, written):  # it is the SDK's own, and has been decided
        call.unsent = None
        return await wrapped(*args, **kwargs)

    async def send(arguments: str) -> Any:
        return _FunctionToolInvocationResult(await wrapped(context, arguments))

    return (await _through(_DirectCall, tool, context, written, send)).output


async def _through(
    kind: type[_FunctionCall], tool: FunctionTool, context: Any, written: str, send: Callable[[str], Any]
) -> Any:
    call, prepared = _describe(kind, tool, context, written)

    async def proceed() -> Any:
        arguments = written
        if prepared:
            context._function_tool_arguments = replace(
                prepared, args=call.reveal(prepared.args), kwargs=call.reveal(prepared.kwargs)
            )
        elif call.secrets:
            arguments = json.dumps(call.reveal(parsed(written)))
        if kind is _FunctionCall:
            call.unsent = tool.name, arguments
        with setting(_running, call):
            result = await send(arguments)
        if call.target and (asked := field(context, "tool_call")):
            nested = peek_agent_tool_run_result(asked, scope_id=get_agent_tool_state_scope(context))
            call.paused = bool(field(nested, "interruptions"))
        return result

    try:
        return await gate.arun(call, proceed)
    except Exception as error:
        told = await _describe_failure(tool, context, error) if is_staged(error) else None
        if told is None:
            raise
        return _FunctionToolInvocationResult(told, is_sdk_generated_error=True)


async def _describe_failure(tool: FunctionTool, context: Any, error: Exception) -> str | None:
    with setting(_running, None):  # or a delegation around this call would count as failed too
        return await agents.tool.maybe_invoke_function_tool_failure_error_function(
            function_tool=tool, context=context, error=error
        )


@contextmanager
def setting(variable: ContextVar[Any], value: object) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        with suppress(ValueError):  # the garbage collector is closing an abandoned call, in another context
            variable.reset(token)


def _describe(
    kind: type[_FunctionCall], tool: FunctionTool, context: Any, written: str
) -> tuple[_FunctionCall, Any]:
    origin, call_id = tool._tool_origin, field(context, "tool_call_id")
    if origin and origin.type is ToolOriginType.MCP:
        return kind(tool.name, as_written(written), call_id, server=gate.SERVER_PENDING), None
    arguments, prepared = _validated(tool, context, written) or (
        as_written(written, tool.params_json_schema),
        None,
    )
    call = kind(tool.name, arguments, call_id, tool=tool)
    if origin and origin.type is ToolOriginType.AGENT_AS_TOOL:
        call.target, call.mode = origin.agent_name, "return_to_caller"
    return call, prepared


def as_written(written: str, schema: Any = None) -> dict[str, Any]:
    """The model's arguments, with the defaults that the schema states."""
    arguments = parsed(written or "{}")
    if not isinstance(arguments, dict):
        return {"input": written}
    stated = (field(schema, "properties") or {}).items()
    return {name: s["default"] for name, s in stated if isinstance(s, dict) and "default" in s} | arguments


def _validated(tool: FunctionTool, context: Any, written: str) -> tuple[dict[str, Any], Any] | None:
    """What a decorated function will be called with, after coercion, defaults and the app's validators.

    The SDK takes arguments that were prepared beforehand, so validators run once, and the function gets the
    very values that were decided on. Gives None for any other kind of tool, and for arguments that are not
    valid, which the SDK goes on to report.
    """
    with suppress(Exception):
        prepared = context._function_tool_arguments
        if prepared is None:
            prepared = tool.on_invoke_tool.prepare_arguments(written, tool.name)  # type: ignore[attr-defined]
            if not (prepared.args or prepared.kwargs):  # it holds back if it would run the app's code
                prepared = prepared.owner(written, tool.name)
        schema = inspect.getclosurevars(prepared.owner).nonlocals["schema"]
        leading = [context] if schema.takes_context else []
        bound = schema.signature.bind(*leading, *prepared.args, **prepared.kwargs).arguments
        return dict(list(bound.items())[len(leading) :]), prepared
    return None


async def handle_failure(wrapped: Wrapped, _: Any, args: Args, kwargs: Kwargs) -> Any:
    if call := _running.get():
        error = kwargs["error"]
        if denial_in(error):
            raise error  # on to the gate, which gives the model the reason
        call.error = error_type(error)
    return await wrapped(*args, **kwargs)


def note_timeout(wrapped: Wrapped, error: Any, args: Args, kwargs: Kwargs) -> Any:
    """What a tool's `timeout_error_function` returns would otherwise pass for a success."""
    if call := _running.get():
        call.error = error_type(error)
    return wrapped(*args, **kwargs)
