"""Tool calls. An agent shows its model whatever a tool raises, so a refusal needs no translating."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, NamedTuple

from llama_index.core.tools import BaseTool, FunctionTool, ToolMetadata, ToolOutput
from llama_index.core.tools.types import BaseToolAsyncAdapter

from mawl import gate
from mawl.gate import current_call, encode, field
from mawl.patching import Patcher, signature
from mawl_instrumentations.llamaindex.models import LAYER, attached_to
from mawl_instrumentations.recording import is_from, overrides

# The functions of LlamaIndex's own that it makes tools of.
_HAND_OFF = "llama_index.core.agent.workflow.multi_agent_workflow:handoff"
_OVER_MCP = "llama_index.tools.mcp.base:McpToolSpec._create_tool_fn."
_OUTPUT_PARSERS = "llama_index.core.program."


class Asked(NamedTuple):
    """What the step that calls a tool knows, and the tool is not told."""

    name: str
    call_id: str
    may_take_over: list[str]


asked: ContextVar[Asked | None] = ContextVar("mawl.llamaindex.asked", default=None)


@dataclass(kw_only=True, eq=False)
class Use(gate.ToolCall):
    tool: Any
    context: Any = None

    layer: ClassVar[str] = LAYER

    def read(self, result: Any) -> gate.Outcome:
        if not isinstance(result, ToolOutput):
            return gate.Outcome(result)
        value = result.content if (data := self._data(result)) is None else data
        return gate.Outcome(
            value, "tool_error" if result.is_error else None, attached=attached_to(result) or None
        )

    def _data(self, result: Any) -> object:
        """The function's own value, if that is what the model is shown: schemas need it as data."""
        return result.raw_output if not self.server and str(result.raw_output) == result.content else None

    def dump(self, result: Any) -> object:
        kept = result.model_dump(mode="json", include={"blocks", "is_error"})
        return {**kept, "raw_output": self._data(result)}

    def load(self, data: Any) -> Any:
        return ToolOutput(self.name, raw_input=dict(self.arguments), **data)

    def wrap(self, value: object) -> Any:
        return self.load({"content": str(value), "raw_output": value})

    def types(self) -> list[object]:
        return [self.tool.real_fn] if isinstance(self.tool, FunctionTool) else []

    def code(self) -> list[object]:
        given = (field(self.tool, name) for name in ("_async_fn", "_callback", "_async_callback"))
        others = [function for function in given if function and not is_from(function, "llama_index.")]
        own = overrides(self.tool, "llama_index.", "__call__", "call", "acall")
        return [*gate.ToolCall.code(self), *([] if self.target else others), *own]

    def state(self) -> list[gate.State]:
        if (store := field(self.context, "store")) is None:
            return []
        held = field(store, "_memory_storage", "_record", "data")
        if (held := field(store, "_state") if held is None else held) is None:
            raise TypeError("its store is not in memory")
        data = field(held, "__pydantic_private__", "_data")
        return [gate.State("the context's state", held if data is None else data, owner=store)]


def _arguments(tool: Any, args: Any, kwargs: Any, fills_fields: bool) -> dict[str, Any]:
    """LlamaIndex neither validates nor converts them, but it does add to them."""
    if not isinstance(tool, FunctionTool):
        return {**({"input": args[0] if len(args) == 1 else args} if args else {}), **kwargs}
    parameters = signature(tool.real_fn).parameters
    defaults = {name: p.default for name, p in parameters.items() if p.default is not p.empty}
    given = {**defaults, **(tool._field_defaults if fills_fields else {}), **tool.partial_params, **kwargs}
    for at, (name, parameter) in enumerate(list(parameters.items())[: len(args)]):
        if parameter.kind is parameter.VAR_POSITIONAL:
            given[name] = args[at:]
            break
        given[name] = args[at]
    given.pop(tool.ctx_param_name, None)
    return given


def _use(tool: Any, args: Any, kwargs: Any, fills_fields: bool) -> Use | None:
    tool = tool.base_tool if isinstance(tool, BaseToolAsyncAdapter) else tool
    function = tool.real_fn if isinstance(tool, FunctionTool) else None
    origin = f"{field(function, '__module__')}:{field(function, '__qualname__')}"
    if origin.startswith(_OUTPUT_PARSERS):
        return None
    arguments, outer = _arguments(tool, args, kwargs, fills_fields), current_call()
    if (
        isinstance(outer, Use)
        and outer.tool is tool
        and encode(outer.reveal(outer.arguments)) == encode(arguments)
    ):
        return None  # one of its methods is calling another
    call = Use(tool.metadata.name or type(tool).__name__, arguments, tool=tool)
    call.context = kwargs.get(tool.ctx_param_name) if function else None
    if origin.startswith(_OVER_MCP):
        call.server = gate.SERVER_PENDING
    if isinstance(outer, gate.AgentCall) and (step := asked.get()) and step.name == call.name:
        call.call_id = step.call_id
        if origin == _HAND_OFF and arguments.get("to_agent") in step.may_take_over:
            call.target, call.mode = arguments["to_agent"], "pass_control"
    return call


def _revealed(call: Use, wrapped: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    bound = field(call.tool, "partial_params") if call.secrets else None
    return wrapped(*call.reveal(args), **call.reveal({**(bound or {}), **kwargs}))


def _call(fills_fields: bool, wrapped: Callable[..., Any], tool: Any, args: Any, kwargs: Any) -> Any:
    if call := _use(tool, args, kwargs, fills_fields):
        return gate.run(call, lambda: _revealed(call, wrapped, args, kwargs))
    return wrapped(*args, **kwargs)


async def _acall(fills_fields: bool, wrapped: Callable[..., Any], tool: Any, args: Any, kwargs: Any) -> Any:
    if call := _use(tool, args, kwargs, fills_fields):
        return await gate.arun(call, lambda: _revealed(call, wrapped, args, kwargs))
    return await wrapped(*args, **kwargs)


def install(patch: Patcher) -> None:
    gate.gated_tools.watch(patch, ToolMetadata, lambda about: field(about, "name"))
    fills_fields = patch.since("0.14.16")  # with the default of each parameter that is a `Field`
    for method, wrapper in {"__call__": _call, "call": _call, "acall": _acall}.items():
        patch.first(f"llama_index.core.tools:AsyncBaseTool.{method}")  # BaseTool declares only `__call__`
        patch.wrap_overrides(BaseTool, method, partial(wrapper, fills_fields))
