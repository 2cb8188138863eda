"""Where Pydantic AI's calls enter the gate."""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any

from pydantic_ai import RunContext, exceptions
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering

from mawl import gate
from mawl.gate import field
from mawl.patching import Patcher
from mawl_instrumentations.pydantic_ai import SPAN_ATTRIBUTES, calls

# The name and id of the call in progress, for the inner seams, which are not told them.
_announced: ContextVar[tuple[str, str | None] | None] = ContextVar("mawl.pydantic_ai.call", default=None)


@dataclass
class Gated(AbstractCapability[Any]):
    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="innermost")

    async def wrap_run(self, ctx: RunContext[Any], *, handler: Any) -> Any:
        name = field(ctx, "agent", "name") or "agent"
        return await gate.arun(calls.Run(name, calls.task_of(ctx.prompt, ctx.messages)), handler)

    async def wrap_model_request(self, ctx: RunContext[Any], *, request_context: Any, handler: Any) -> Any:
        for tool in request_context.model_request_parameters.native_tools:
            gate.unseen(f"Pydantic AI's {tool.kind} tool, which runs at the provider", hosted=tool.kind)
        model = request_context.model
        attributes = (ctx.metadata or {}).get(SPAN_ATTRIBUTES)
        call = calls.Request(
            model.model_name, model.system, request_context.streaming, attributes, context=request_context
        )
        return await gate.arun(call, lambda: handler(request_context))

    async def wrap_output_process(
        self, ctx: RunContext[Any], *, output_context: Any, output: Any, handler: Any
    ) -> Any:
        asked = output_context.tool_call
        name = asked.tool_name if asked else output_context.function_name or "output_function"
        return await _announcing(name, asked and asked.tool_call_id, lambda: handler(output))


async def _announcing(name: str, call_id: str | None, proceed: Callable[[], Any]) -> Any:
    token = _announced.set((name, call_id))
    try:
        return await proceed()
    finally:
        _announced.reset(token)


def _iter(wrapped: Callable[..., Any], _: Any, args: Any, kwargs: Any) -> Any:
    return wrapped(*args, **{**kwargs, "capabilities": [*(kwargs.get("capabilities") or ()), Gated()]})


async def _execute(wrapped: Callable[..., Any], _: Any, args: Any, kwargs: Any) -> Any:
    validated, *rest = args
    name, call_id = validated.call.tool_name, validated.call.tool_call_id
    server = gate.SERVER_PENDING if _is_mcp(validated.tool) else None
    call = calls.Tool(name, validated.validated_args, call_id, server=server)
    call.function = field(_source(validated.tool), "call_func", "__self__", "function")

    def proceed() -> Any:
        return wrapped(
            replace(validated, validated_args=call.reveal(validated.validated_args)), *rest, **kwargs
        )

    return await gate.arun(call, lambda: _announcing(name, call_id, proceed))


def _source(tool: Any) -> Any:
    while hasattr(tool, "source_tool"):
        tool = tool.source_tool
    return tool


def _is_mcp(tool: Any) -> bool:
    module = sys.modules.get("pydantic_ai.mcp")
    toolset = _source(tool).toolset
    while hasattr(toolset, "wrapped"):
        toolset = toolset.wrapped
    return module is not None and isinstance(toolset, module.MCPToolset)


async def _call_function(wrapped: Callable[..., Any], _: Any, args: Any, kwargs: Any) -> Any:
    given = dict(zip(("name", "tool_args", "ctx", "tool"), args, strict=False)) | kwargs
    outer_name, call_id = _announced.get() or (None, None)
    # A wrapper toolset may have renamed it. A tool that calls others directly is told by its id.
    same = outer_name and call_id == given["ctx"].tool_call_id
    call = calls.ToolFunction(outer_name if outer_name and same else given["name"], given["tool_args"])

    def proceed() -> Any:
        return wrapped(**{**given, "tool_args": call.reveal(given["tool_args"])})

    return await gate.arun(call, lambda: _announcing("", None, proceed))


async def _call_output_function(wrapped: Callable[..., Any], _: Any, args: Any, kwargs: Any) -> Any:
    name, call_id = _announced.get() or ("", None)
    call = calls.OutputFunction(
        name or args[0].function.__name__, kwargs["args"], call_id, mode="pass_control"
    )
    call.function = args[0].function
    return await gate.arun(call, lambda: wrapped(*args, **{**kwargs, "args": call.reveal(kwargs["args"])}))


def install(patch: Patcher) -> None:
    gate.steering.update(
        {
            exceptions.ApprovalRequired: "interrupted",
            exceptions.CallDeferred: "interrupted",
            exceptions.SkipModelRequest: "ok",
            exceptions.SkipToolExecution: "ok",
        }
    )
    patch.wrap("pydantic_ai.agent:Agent.iter", _iter)
    patch.wrap("pydantic_ai.tool_manager:ToolManager._raw_execute", _execute)
    patch.wrap("pydantic_ai.toolsets.function:FunctionToolset.call_tool", _call_function)
    patch.wrap("pydantic_ai._output:execute_output_function", _call_output_function)
