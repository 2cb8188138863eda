"""A BaseTool's own methods, which get the arguments after validation, whoever calls them."""

from __future__ import annotations

import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

from autogen_core.tools import BaseTool
from opentelemetry import trace

from mawl import gate, semconv
from mawl.gate import Last, current_call
from mawl.patching import Patcher, Proceed
from mawl_instrumentations.autogen import spans
from mawl_instrumentations.autogen.validation import Validation
from mawl_instrumentations.recording import enclosing, overrides


@dataclass(kw_only=True, eq=False)
class ToolUse(gate.ToolCall):
    tool: Any
    validation: Validation | None = None  # made for the decision, until the tool takes it over
    validated: Any = None  # the arguments that the tool is running on, once it is

    layer: ClassVar[str] = f"{spans.LAYER}.tool"

    def types(self) -> list[object]:
        return [self.tool.return_type()] if self.tool else []

    def code(self) -> list[object]:
        is_built_in = self.target or _is_a(self.tool, "autogen_agentchat.tools", "TeamTool")
        own = overrides(self.tool, "autogen_", "run", "run_json", "run_stream", "run_json_stream")
        return [*([] if is_built_in else [gate.field(self.tool, "_func")]), *own]

    def state(self) -> list[gate.State]:
        from autogen_core.memory import ListMemory, MemoryContent  # half imported when this module loads

        turn = next((turn for turn in enclosing(gate.AgentCall) if turn.layer == spans.LAYER), None)
        return [
            gate.State(f"the agent's memory {number}", memory.content, (MemoryContent,))
            for number, memory in enumerate(gate.field(turn, "agent", "_memory") or (), 1)
            if isinstance(memory, ListMemory)
        ]

    def own_span(self) -> trace.Span | None:
        return spans.own(semconv.EXECUTE_TOOL, self.name)


def _is_a(thing: object, module: str, name: str) -> bool:
    return isinstance(thing, getattr(sys.modules.get(module), name, ()))


def delegate_of(tool: Any) -> str | None:
    return tool._agent.name if _is_a(tool, "autogen_agentchat.tools", "AgentTool") else None


def server_of(source: Any) -> str | None:
    kinds = ("_base", "McpToolAdapter"), ("_workbench", "McpWorkbench")
    over_mcp = any(_is_a(source, f"autogen_ext.tools.mcp.{module}", name) for module, name in kinds)
    return gate.SERVER_PENDING if over_mcp else None


def _through(way: Callable[..., Any], proceed: Proceed, tool: Any, given: Any) -> Any:
    outer = current_call()
    if not (isinstance(outer, ToolUse) and outer.tool is tool):
        outer = None
    elif outer.validated is given:  # one of its two methods is calling the other
        return proceed()
    name = outer.name if outer else tool.name  # a workbench may have renamed it
    call = ToolUse(name, dict(given), target=delegate_of(tool), server=server_of(tool), tool=tool)
    call.secrets = outer.secrets if outer else None

    def run() -> Any:
        revealed = (outer or call).validated = call.validated = call.reveal(given)
        return proceed(args=revealed)

    return way(call, run)


async def _run(proceed: Proceed, self: Any, args: Any) -> Any:
    return await _through(gate.arun, proceed, self, args)


def _run_stream(proceed: Proceed, self: Any, args: Any) -> Any:
    return _through(lambda call, run: gate.astream(call, run, Last()), proceed, self, args)


def _run_json(proceed: Proceed, self: Any, args: Any) -> Any:
    call = current_call()
    if isinstance(call, ToolUse) and call.tool is self and (validation := call.validation):
        call.validation = None
        return validation.reuse(proceed, self, args)
    return proceed()


def install(patch: Patcher) -> None:
    patch.intercept("autogen_core.tools:BaseTool.run_json", _run_json)
    patch.intercept_overrides(BaseTool, "run", _run)
    gate.gated_tools.watch(patch, BaseTool, lambda tool: gate.field(tool, "_name"))
    if patch.since("0.6.2"):
        from autogen_core.tools import BaseStreamTool

        patch.intercept("autogen_core.tools:BaseStreamTool.run_json_stream", _run_json)
        patch.intercept_overrides(BaseStreamTool, "run_stream", _run_stream)
        patch.intercept("autogen_core.tools._base:trace_tool_span", spans.tool_span)
    else:  # its span follows no convention, and has the arguments whatever the capture level
        patch.intercept("autogen_core.tools._base:get_tracer", lambda _: spans.Silent())
