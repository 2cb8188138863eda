"""The patches for FastMCP's servers. Its clients need none: they use the SDK's session."""

from __future__ import annotations

import re
from typing import Any, ClassVar, NoReturn

from fastmcp.exceptions import ToolError
from fastmcp.server.dependencies import get_context

from mawl import PolicyDenied, gate, semconv
from mawl.patching import Patcher, Proceed
from mawl_instrumentations.mcp import server, wire

_ALIAS = re.compile(r"^__[\da-f]{12}_")  # under which an app's tool can be called besides its own name


class ResolvedTool(server.ServedTool):
    layer: ClassVar[str] = "fastmcp"

    def refuse(self, denied: PolicyDenied) -> NoReturn:
        raise ToolError(str(denied))

    def read(self, result: Any) -> gate.Outcome:
        body = {
            "content": [wire.dump(block) for block in getattr(result, "content", ())],
            "structuredContent": getattr(result, "structured_content", None),
        }
        if hasattr(result, "input_required"):
            return gate.Outcome(body, paused=True)
        error = semconv.TOOL_ERROR if getattr(result, "is_error", False) else None
        return gate.Outcome(super().read({"result": body}).value, error)


def install(patch: Patcher) -> None:
    if patch.since("3"):
        patch.wrap("fastmcp.server.server:FastMCP.call_tool", _call_tool)
    else:
        patch.intercept("fastmcp.tools.tool_manager:ToolManager.call_tool", _call_managed_tool)
    if patch.since("4"):
        patch.wrap("fastmcp.server.low_level:seam_span", server.note_span)


async def _call_tool(wrapped: Any, app: Any, args: Any, kwargs: Any) -> Any:
    """Middleware, an alias or a search transform's `call_tool` may run what the request did not name."""
    incoming = server.current.get()
    # It calls itself again once its middleware has run. A mounted server is called under a shorter name.
    if incoming is None or incoming.server is not app._mcp_server or kwargs.get("run_middleware", True):
        return await wrapped(*args, **kwargs)

    async def bound(name: str, arguments: Any = None, **options: Any) -> Any:
        call = await incoming.tool_call(ResolvedTool, _ALIAS.sub("", name), arguments)
        return await gate.arun(call, lambda: wrapped(name, call.reveal(arguments), **options))

    return await bound(*args, **kwargs)


async def _call_managed_tool(proceed: Proceed, self: Any, key: str, arguments: Any) -> Any:
    incoming = server.current.get()
    app: Any = incoming and get_context().fastmcp
    if incoming is None or incoming.server is not app._mcp_server or self is not app._tool_manager:
        return await proceed()
    call = await incoming.tool_call(ResolvedTool, key, arguments)
    return await gate.arun(call, lambda: proceed(arguments=call.reveal(arguments)))
