"""Tool calls, which include Strands' delegations."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Iterable
from contextlib import aclosing
from dataclasses import dataclass
from typing import Any

from opentelemetry.trace import Span
from strands.agent._agent_as_tool import _AgentAsTool
from strands.interrupt import Interrupt, InterruptException
from strands.tools.decorator import DecoratedFunctionTool
from strands.tools.mcp import MCPAgentTool
from strands.types._events import ToolInterruptEvent, ToolResultEvent
from strands.types.tools import AgentTool

from mawl import gate, semconv
from mawl.gate import PolicyDenied, aprogress, current_layers, encode, error_type, field, native
from mawl.patching import Patcher, Proceed
from mawl_instrumentations.overlays import as_text
from mawl_instrumentations.recording import overrides
from mawl_instrumentations.strands import LAYER, SCOPE
from mawl_instrumentations.strands.agents import name_of
from mawl_instrumentations.strands.spans import ended_if_cancelled

Events = AsyncGenerator[Any, None]


@dataclass(kw_only=True, eq=False)
class Tool(gate.ToolCall):
    tool: Any
    use: Any
    invocation: Any = None
    layer: str = LAYER  # type: ignore[misc]
    validated: tuple[bytes, dict[str, Any] | Exception] | None = (
        None  # the input, and its validation's outcome
    )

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

    def state(self) -> Iterable[gate.State]:
        kept = field(self.invocation, "agent", "state")
        yield gate.State("the agent's state", kept, (type(kept),))
        yield gate.State("the invocation's state", self.invocation)

    def code(self) -> Iterable[object]:
        function = [] if self.target else [field(self.tool, "_tool_func")]
        return [*function, *overrides(self.tool, "strands.", "stream")]

    def own_span(self) -> Span | None:
        return native.current(SCOPE, semconv.EXECUTE_TOOL)


class Implied(ToolResultEvent):  # type: ignore[misc]
    """The result of a tool that yields no result event. Strands takes its last item for one."""


def _describe(tool: Any, use: Any, seam: str | None) -> Tool:
    given = use.get("input", {})
    arguments = given if isinstance(given, dict) else {"input": given}
    # The tool's own name, since a hook may have put another tool in place of the one asked for.
    call = Tool(tool.tool_name, arguments, use.get("toolUseId"), tool=tool, use=use)
    if seam or any(outer.call_id == call.call_id for outer in current_layers(Tool)):
        call.layer = f"{LAYER}.{seam}.{id(tool)}"  # a tool that wraps another of its name makes one call
    if isinstance(tool, _AgentAsTool):
        call.target = name_of(tool.agent)
    elif isinstance(tool, MCPAgentTool):
        call.server = gate.SERVER_PENDING
    elif isinstance(tool, DecoratedFunctionTool):
        try:
            call.arguments = tool._metadata.validate_input(given)
            call.validated = encode(given), dict(call.arguments)
        except ValueError as error:  # Strands gets the same error, and then does not run the tool
            call.validated = encode(given), error
        from_swarm = field(tool._tool_func, "__module__") == "strands.multiagent.swarm"
        if from_swarm and isinstance(target := call.arguments.get("agent_name"), str):
            call.target, call.mode = target, "pass_control"
    return call


def _validate_once(proceed: Proceed, self: Any, input_data: Any) -> Any:
    for call in current_layers(Tool):
        if call.validated and call.tool._metadata is self and call.validated[0] == encode(input_data):
            (_, outcome), call.validated = call.validated, None
            if isinstance(outcome, Exception):
                raise outcome
            return outcome
    return proceed()


def _is_result(event: Any) -> bool:
    return isinstance(event, ToolResultEvent | ToolInterruptEvent)


async def _gated(proceed: Proceed, tool: Any, use: Any, invocation: Any, seam: str | None = None) -> Events:
    call = _describe(tool, use, seam)
    call.invocation = invocation
    last: Any = {"toolUseId": call.call_id, "status": "error", "content": []}

    async def run_tool() -> Events:
        nonlocal last
        events = proceed(tool_use=call.reveal(use))
        try:
            async for last in events:
                yield last
        finally:
            if close := getattr(events, "aclose", None):
                await close()
        yield Implied(last)

    try:
        async with aclosing(ended_if_cancelled(call, aprogress(call, run_tool, _is_result))) as events:
            async for event in events:
                if type(event) is dict and event.get("type") == "tool_result":  # altered by an interceptor
                    yield ToolResultEvent(event["tool_result"])
                elif not (isinstance(event, Implied) and event.tool_result is last):
                    yield event
    finally:
        call.validated = None  # an error's traceback leads back to the call


def _stream(proceed: Proceed, self: Any, tool_use: Any, invocation_state: Any) -> Any:
    carries_answer = self.tool_type == "structured_output"
    return proceed() if carries_answer else _gated(proceed, self, tool_use, invocation_state)


def _stream_replaced(proceed: Proceed, self: Any, tool_use: Any, invocation_state: Any) -> Events:
    return _gated(proceed, self, tool_use, invocation_state, "replaced")


def cover(patch: Patcher, tool: Any) -> None:
    patch.intercept_replaced(tool, AgentTool, "stream", _stream_replaced)


def install(patch: Patcher) -> None:
    gate.steering[InterruptException] = "interrupted"
    patch.intercept_overrides(AgentTool, "stream", _stream)
    patch.intercept("strands.tools.decorator:FunctionToolMetadata.validate_input", _validate_once)
