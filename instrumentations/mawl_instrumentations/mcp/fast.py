"""The patches for FastMCP's servers. Its clients need none: they use the SDK's session.

The SDK's server has decided the request as it came. Middleware, an alias or a search transform's `call_tool`
may then run what the request did not name, so the call is decided again as they have left it.
"""

from __future__ import annotations

import re
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from typing import Any, NoReturn

from fastmcp import exceptions

from mawl import PolicyDenied, gate, semconv
from mawl.patching import Patcher, Proceed
from mawl_instrumentations.mcp import server, wire

# What may go before the name of an app's tool: a hash, or until 3.2.4 the app's name.
_ALIAS = re.compile(r"(?:__)?[\da-f]{12}_|.*?___")
_resolved: ContextVar[str] = ContextVar("mawl.mcp.resolved", default="")  # as the request's server names it


class ResolvedTool(server.ServedTool):
    def refuse(self, denied: PolicyDenied) -> NoReturn:
        self.report(denied)

    def report(self, error: Exception) -> NoReturn:
        raise exceptions.ToolError(str(error))

    def read(self, result: Any) -> gate.Outcome:
        blocks = result if isinstance(result, list) else getattr(result, "content", ())  # a list until 2.10
        body = {
            "content": [wire.dump(block) for block in blocks],
            "structuredContent": getattr(result, "structured_content", None),
        }
        if hasattr(result, "input_required"):
            return gate.Outcome(body, paused=True)
        error = semconv.TOOL_ERROR if getattr(result, "is_error", False) else None
        return gate.Outcome(super().read({"result": body}).value, error)


def install(patch: Patcher) -> None:
    if patch.since("3"):
        patch.intercept("fastmcp.server.server:FastMCP.call_tool", _call_tool)
    elif patch.since("2.9"):  # before that there is no middleware, and a request runs the tool that it names
        # Not `ToolManager.call_tool`: from 2.13, a call to a mounted server goes round it.
        patch.intercept("fastmcp.server.server:FastMCP._apply_middleware", _apply_middleware)
    if patch.since("4"):
        patch.intercept("fastmcp.server.low_level:seam_span", server.note_span)


async def _call_tool(
    proceed: Proceed, self: Any, name: str, arguments: Any, version: Any, run_middleware: bool
) -> Any:
    if run_middleware:  # it calls itself again once its middleware has run
        return await proceed()
    if (alias := _ALIAS.match(name)) and await self.get_tool(name, version=version) is None:
        name = name[alias.end() :]
    return await _decide(self, name, arguments, lambda revealed: proceed(arguments=revealed))


async def _apply_middleware(proceed: Proceed, self: Any, context: Any, call_next: Any) -> Any:
    if context.method != wire.CALL:
        return await proceed()

    async def innermost(context: Any) -> Any:
        def run(revealed: Any) -> Any:
            return call_next(context.copy(message=context.message.model_copy(update={"arguments": revealed})))

        return await _decide(self, context.message.name, context.message.arguments, run)

    return await proceed(call_next=innermost)


async def _decide(app: Any, name: str, arguments: Any, run: Callable[[Any], Awaitable[Any]]) -> Any:
    incoming = server.current.get()
    if incoming is None:
        return await run(arguments)
    if incoming.server is not app._mcp_server:
        if not f"_{_resolved.get()}".endswith(f"_{name}"):
            return await run(arguments)
        name = _resolved.get()  # a mounted server is called under a shorter name
    call = await incoming.tool_call(ResolvedTool, name, arguments)
    # Each server on the way is a layer of its own, so that all of them join the one call.
    call.layer = f"fastmcp {id(app)}"  # type: ignore[misc]
    token = _resolved.set(name)
    try:
        return await gate.arun(call, lambda: run(call.reveal(arguments)))
    finally:
        _resolved.reset(token)
