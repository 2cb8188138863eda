"""Listing a server's tools, for the adapter's catalog."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

from mcp.types import Tool

from mawl_instrumentations.mcp import wire
from mawl_instrumentations.mcp.wire import Json

_LISTING_SECONDS = 10  # after which the call is decided as one to a tool that is not listed


class Lister:
    """Calls that need the same page at the same time share one request."""

    def __init__(self, ask: Callable[[Json], Awaitable[Json]]) -> None:
        self._ask = ask
        self._asking: dict[str | None, asyncio.Task[Json]] = {}

    async def page(self, meta: Json, cursor: str | None) -> Json:
        if cursor not in self._asking:
            params = ({"_meta": meta} if meta else {}) | ({} if cursor is None else {"cursor": cursor})
            self._asking[cursor] = asyncio.create_task(self._page(params))
        return await asyncio.shield(self._asking[cursor])

    async def _page(self, params: Json) -> Json:
        try:
            async with asyncio.timeout(_LISTING_SECONDS):
                return page_in(await self._ask(params))
        except TimeoutError:
            return page_in({})
        finally:
            del self._asking[params.get("cursor")]


def page_in(reply: Json) -> Json:
    """The tools in a reply to `tools/list`. One that is malformed does not hide the others."""
    page = wire.mapping(reply.get("result"))
    tools = page["tools"] if isinstance(page.get("tools"), list) else []
    named = [_as_the_sdk_reads(tool) for tool in tools if isinstance(wire.mapping(tool).get("name"), str)]
    return {"tools": named, "nextCursor": page.get("nextCursor")}


def _as_the_sdk_reads(tool: Json) -> Json:
    """So that a tool has the same pin here as in an app."""
    with suppress(ValueError):
        return wire.dump(Tool.model_validate(tool))
    return tool
