"""The patches for FastMCP's servers. Its clients need none: they use the SDK's session."""

from __future__ import annotations

import re
from typing import Any, ClassVar, NoReturn

from fastmcp.exceptions import ToolError
from fastmcp.server import low_level

from mawl import PolicyDenied, gate, semconv
from mawl.patching import Patcher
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
    patch.wrap("fastmcp.server.server:FastMCP.call_tool", _call_tool)
    if hasattr(low_level, "seam_span"):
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
