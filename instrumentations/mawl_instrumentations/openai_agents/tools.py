"""Function tools, which is also what agents as tools and MCP tools are."""

from __future__ import annotations

import json
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import agents
from agents import FunctionTool
from agents.function_schema import FuncSchema

from mawl import gate
from mawl.gate import PolicyDenied, denial_in, error_type, field, is_staged, parsed
from mawl.patching import Proceed
from mawl_instrumentations.callbacks import after_denial
from mawl_instrumentations.openai_agents import internals
from mawl_instrumentations.openai_agents.arguments import Validation, as_written

LAYER = "openai_agents"
_Send = Callable[[str], Awaitable[Any]]  # runs the tool with these arguments, in JSON
_OUTPUTS = [field(agents, f"ToolOutput{kind}") for kind in ("Text", "Image", "FileContent")]

_running: ContextVar[_FunctionCall | None] = ContextVar("mawl.openai_agents.tool", default=None)


@dataclass(slots=True, eq=False)
class _FunctionCall(gate.ToolCall):
    layer = LAYER
    tool: Any = None
    context: Any = None
    validation: Validation | None = None  # until the SDK takes it
    unsent: tuple[object, ...] | None = None  # its name, arguments and schema, until `on_invoke_tool` runs
    error: str | None = None  # the type of one that the SDK has turned into text for the model
    is_error_text: bool = False  # the SDK does not hold such a result to the tool's output schema
    paused: bool = False

    def refuse(self, denied: PolicyDenied) -> Any:
        self.is_error_text = True
        return str(denied)

    def report(self, error: Exception) -> Any:
        raise error  # on to the tool's `failure_error_function`, which may have to be awaited

    def read(self, result: Any) -> gate.Outcome:
        error = self.error or ("tool_error" if self.is_error_text else None)
        return gate.Outcome(result, error, paused=self.paused)

    def dump(self, result: Any) -> object:
        shown = None if isinstance(result, str | dict | list) else str(result)
        return {"output": result, "shown": shown, "error": self.read(result).error}

    def load(self, data: Any) -> Any:
        self.error, self.is_error_text, output = data["error"], bool(data["error"]), data["output"]
        if data["shown"] is not None and isinstance(output, str | dict | list):
            return data["shown"]  # it was not rebuilt, and the model is shown its `str` anyway
        return output

    def types(self) -> Iterable[object]:
        return field(self.tool, "__wrapped__") or internals.function_of(self.tool.on_invoke_tool), *_OUTPUTS

    def state(self) -> Iterable[gate.State]:
        return state_in(self.context)


def state_in(wrapper: Any) -> list[gate.State]:
    return [gate.State("the run's context", field(wrapper, "context"))]


class _DirectCall(_FunctionCall):
    """The app's own call of `on_invoke_tool`. If it is a wrapper's, this joins the call that it wraps."""

    layer = f"{LAYER}.direct"

    def refuse(self, denied: PolicyDenied) -> Any:
        raise denied


class Setting:
    """Sets a context variable for a block. `contextmanager` would write to an app's frozen exception."""

    def __init__(self, variable: ContextVar[Any], value: object) -> None:
        self._variable, self._value = variable, value

    def __enter__(self) -> None:
        self._token = self._variable.set(self._value)

    def __exit__(self, *_: object) -> None:
        with suppress(ValueError):  # the garbage collector is closing an abandoned call, in another context
            self._variable.reset(self._token)


async def invoke(
    proceed: Callable[..., Any], function_tool: FunctionTool, context: Any, arguments: str
) -> Any:
    call = _describe(_FunctionCall, function_tool, function_tool.on_invoke_tool, context, arguments)
    return await _through(call, context, arguments, lambda revealed: proceed(arguments=revealed))


async def invoke_with_metadata(
    proceed: Proceed, function_tool: FunctionTool, context: Any, arguments: str
) -> Any:
    call = _describe(_FunctionCall, function_tool, function_tool.on_invoke_tool, context, arguments)

    async def send(revealed: str) -> Any:
        result = await proceed(arguments=revealed)
        call.is_error_text = result.is_sdk_generated_error
        return result.output

    output = await _through(call, context, arguments, send)
    return agents.tool._FunctionToolInvocationResult(output, is_sdk_generated_error=call.is_error_text)


async def call_invoker(proceed: Proceed, self: Any, ctx: Any, input: str) -> Any:
    return await invoke_directly(lambda text: proceed(input=text), self._function_tool, self, ctx, input)


async def invoke_directly(
    send: _Send, tool: FunctionTool, invoker: object, context: Any, written: str
) -> Any:
    outer = _running.get()
    if outer and outer.unsent == (tool.name, written, internals.schema_of(invoker)):
        outer.unsent = None  # it is the SDK's own, and has been decided
        return await send(written)
    call = _describe(_DirectCall, tool, invoker, context, written)
    output = await _through(call, context, written, send)
    if outer and outer.name == call.name:
        outer.error = call.error  # its wrapper's result is the text of that error
    return output


def _describe(
    kind: type[_FunctionCall], tool: FunctionTool, invoker: object, context: Any, written: str
) -> _FunctionCall:
    origin, call_id = internals.origin_of(tool), field(context, "tool_call_id")
    if origin.is_mcp:
        return kind(tool.name, as_written(written), call_id, server=gate.SERVER_PENDING, tool=tool)
    schema = internals.schema_of(invoker)
    validation = Validation(schema, written) if schema else None
    arguments = validation.arguments if validation else None
    if arguments is None:
        arguments = as_written(written, tool.params_json_schema)
    call = kind(tool.name, arguments, call_id, tool=tool, validation=validation)
    if origin.agent:
        call.target, call.mode = origin.agent, "return_to_caller"
    return call


async def _through(call: _FunctionCall, context: Any, written: str, send: _Send) -> Any:
    validation, call.context = call.validation, context

    async def proceed() -> Any:
        arguments = written
        if validation:
            validation.outcome = call.reveal(validation.outcome)
            if field(context, "_function_tool_arguments"):  # kept from `needs_approval`, and without secrets
                context._function_tool_arguments = None
        elif call.secrets:
            arguments = json.dumps(call.reveal(parsed(written)))
        if not isinstance(call, _DirectCall):
            call.unsent = call.name, arguments, validation and validation.schema
        with Setting(_running, call):
            output = await send(arguments)
        call.paused = bool(call.target) and internals.is_paused(context)
        return output

    try:
        return await gate.arun(call, proceed)
    except Exception as error:
        if not is_staged(error):
            raise
        with Setting(_running, None):  # or a delegation around this call would count as failed too
            told = await internals.describe_failure(call.tool, context, error)
        if told is None:
            raise
        call.is_error_text = True
        return told
    finally:
        if validation:
            validation.close()


async def final_output(proceed: Proceed, tool_results: list[Any]) -> Any:
    """Only a tool that was allowed can end its agent. The model hears of the others."""
    allowed = [result for result in tool_results if not gate.reads_as_denial(result.output)]
    return await proceed(tool_results=allowed)


def on_tool_end(proceed: Proceed, result: object) -> Any:
    return after_denial(proceed) if gate.reads_as_denial(result) else proceed()


def read_parameters_model(schema: FuncSchema, model: Any, reader: str) -> Any:
    call = _running.get()
    if call and call.validation and call.validation.schema is schema and reader.startswith("agents."):
        model, call.validation = call.validation, None
    return model


def note_failure(error: BaseException) -> None:
    if call := _running.get():
        if denial_in(error):
            raise error  # on to the gate, which gives the model the reason
        call.error = error_type(error)


async def handle_failure(proceed: Proceed, error: BaseException) -> Any:
    note_failure(error)
    return await proceed()


def note_timeout(proceed: Proceed, self: Exception) -> Any:
    """What a tool's `timeout_error_function` returns would otherwise pass for a success."""
    if call := _running.get():
        call.error = error_type(self)
    return proceed()
