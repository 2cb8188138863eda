"""The MCP client that recent releases have of their own, in place of the `mcp` package's."""

from __future__ import annotations

from typing import Any
from weakref import WeakKeyDictionary

from crewai.mcp.session import MCPServerError
from crewai.mcp.types import ListToolsResult

from mawl.gate import field
from mawl.patching import Patcher, Proceed
from mawl_instrumentations.mcp import addresses, wire
from mawl_instrumentations.mcp.client import Link
from mawl_instrumentations.mcp.wire import Json

_links: WeakKeyDictionary[object, Link] = WeakKeyDictionary()


def _link(session: Any) -> Link:
    if session not in _links:
        _links[session] = Link(
            _address(session._transport),
            MCPServerError,
            lambda error: MCPServerError(error["code"], error["message"]),
            read_error=lambda error: {"code": error.code, "message": str(error)},
        )
    return _links[session]


def _address(transport: Any) -> addresses.Address:
    if url := field(transport, "url"):
        return addresses.of_url(url)
    command = field(transport, "command")
    return addresses.of_command(command, transport.args) if command else addresses.UNKNOWN


async def _request(proceed: Proceed, self: Any, method: str, params: Json | None) -> Any:
    link = _link(self)

    async def list_tools(cursor: str | None) -> Any:
        page = await proceed.function("tools/list", None if cursor is None else {"cursor": cursor})
        return ListToolsResult.model_validate(page)

    if method == wire.CALL:
        await link.catalog.refresh(wire.subject(params or {}), list_tools)
    if method in wire.DECIDED:
        link.version = field(self._transport, "protocol_version")
        return await link.request(method, params or {}, lambda sent: proceed(params=sent))
    return await proceed()


def install(patch: Patcher) -> None:
    patch.intercept("crewai.mcp.session:MCPSession._request", _request)
