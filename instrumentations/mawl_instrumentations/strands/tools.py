"""Tool calls, which include Strands' delegations."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing, suppress
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from opentelemetry.trace import Span
from strands.agent._agent_as_tool import _AgentAsTool
from strands.interrupt import Interrupt, InterruptException
from strands.tools.decorator import DecoratedFunctionTool
from strands.tools.mcp import MCPAgentTool
from strands.types._events import ToolInterruptEvent, ToolResultEvent

from mawl import gate, semconv
from mawl.gate import PolicyDenied, aprogress, error_type, field, native
from mawl.patching import Patcher
from mawl_instrumentations.overlays import as_text
from mawl_instrumentations.strands import LAYER, SCOPE

Events = AsyncGenerator[Any, None]


@dataclass(kw_only=True, eq=False)
class Tool(gate.ToolCall):
    use: Any

    layer: ClassVar[str] = LAYER

    def refuse(self, denied: PolicyDenied) -> ToolResultEvent:
        return self.load({"status": "error", "content": [{"text": str(denied)}]})

    def read(self, result: Any) -> gate.Outcome:
        if isinstance(result, ToolInterruptEvent):
            return gate.Outcome(paused=True)
        given, error = result["tool_result"], getattr(result, "exception", None)
        blocks = [block.get("text", block.get("json", block)) for block in given["content"]]
        value = blocks[0] if len(blocks) == 1 else blocks
        if given["status"] == "error":
            return gate.Outcome(value, error_type(error) if error else "tool_error")
        return gate.Outcome(value)

    def dump(self, result: Any) -> object:
        if isinstance(result, ToolInterruptEvent):
            return {"interrupts": [interrupt.to_dict() for interrupt in result.interrupts]}
        return result["tool_result"]

    def load(self, data: Any) -> Any:
        if "interrupts" in data:
            return ToolInterruptEvent(self.use, [Interrupt(**fields) for fields in data["interrupts"]])
        return ToolResultEvent({**data, "toolUseId": self.call_id})

    def wrap(self, value: object) -> Any:
        return self.load({"status": "success", "content": [{"text": as_text(value)}]})

    def own_span(self) -> Span | None:
        return native.current(SCOPE, semconv.EXECUTE_TOOL)


def _describe(tool: Any, use: Any) -> Tool:
    given = use.get("input", {})
    arguments = given if isinstance(given, dict) else {"input": given}
    # The tool's own name, since a hook may have put another tool in place of the one asked for.
    call = Tool(tool.tool_name, arguments, use.get("toolUseId"), use=use)
    if isinstance(tool, _AgentAsTool):
        call.target = tool.agent.name
    elif isinstance(tool, MCPAgentTool):
        call.server = gate.SERVER_PENDING
    elif isinstance(tool, DecoratedFunctionTool):
        with suppress(Exception):  # Strands fails on them in the same way, and then does not run the tool
            call.arguments = tool._metadata.validate_input(arguments)
        from_swarm = field(tool._tool_func, "__module__") == "strands.multiagent.swarm"
        if from_swarm and isinstance(target := call.arguments.get("agent_name"), str):
            call.target, call.mode = target, "pass_control"
    return call


def _is_result(event: Any) -> bool:
    return isinstance(event, ToolResultEvent | ToolInterruptEvent)


async def _gated(call: Tool, proceed: Callable[[], Events]) -> Events:
    async with aclosing(aprogress(call, proceed, _is_result)) as events:
        async for event in events:
            # An event is a dict, and one that an interceptor has altered comes back as a plain one.
            yield ToolResultEvent(event["tool_result"]) if type(event) is dict else event


def _run(wrapped: Callable[..., Events], _: Any, args: Any, kwargs: Any) -> Events:
    context, *rest = args
    if context.tool is None or context.tool.tool_type == "structured_output":  # it only carries the answer
        return wrapped(*args, **kwargs)
    call = _describe(context.tool, context.tool_use)

    def proceed() -> Events:
        revealed = replace(context, tool_use=call.reveal(context.tool_use)) if call.secrets else context
        return wrapped(revealed, *rest, **kwargs)

    return _gated(call, proceed)


def install(patch: Patcher) -> None:
    gate.steering[InterruptException] = "interrupted"
    patch.wrap("strands.tools.executors._executor:_run_tool", _run)
