"""A BaseTool's own methods, which get the arguments after validation, whoever calls them."""

from __future__ import annotations

import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

from autogen_core.tools import BaseStreamTool, BaseTool
from opentelemetry import trace

from mawl import gate, semconv
from mawl.gate.control import current_call
from mawl.gate.streams import Last
from mawl.patching import Patcher
from mawl_instrumentations.autogen import spans


@dataclass(kw_only=True, eq=False)
class ToolUse(gate.ToolCall):
    tool: Any
    validated: Any = None  # the arguments that the tool is running on, once it is

    layer: ClassVar[str] = f"{spans.LAYER}.tool"

    def types(self) -> list[object]:
        return [self.tool.return_type()] if self.tool else []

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


def _through(way: Callable[..., Any], wrapped: Callable[..., Any], tool: Any, args: Any, kwargs: Any) -> Any:
    given = args[0] if args else kwargs["args"]
    outer = current_call()
    if not (isinstance(outer, ToolUse) and outer.tool is tool):
        outer = None
    elif outer.validated is given:  # one of its two methods is calling the other
        return wrapped(*args, **kwargs)
    name = outer.name if outer else tool.name  # a workbench may have renamed it
    call = ToolUse(name, dict(given), target=delegate_of(tool), server=server_of(tool), tool=tool)
    call.secrets = outer.secrets if outer else None

    def proceed() -> Any:
        revealed = (outer or call).validated = call.validated = call.reveal(given)
        return wrapped(revealed, *args[1:], **kwargs) if args else wrapped(**{**kwargs, "args": revealed})

    return way(call, proceed)


async def _run(*seam: Any) -> Any:
    return await _through(gate.arun, *seam)


def _run_stream(*seam: Any) -> Any:
    return _through(lambda call, proceed: gate.astream(call, proceed, Last()), *seam)


def install(patch: Patcher) -> None:
    patch.wrap("autogen_core.tools._base:trace_tool_span", spans.tool_span)
    patch.wrap_overrides(BaseTool, "run", _run)
    patch.wrap_overrides(BaseStreamTool, "run_stream", _run_stream)
