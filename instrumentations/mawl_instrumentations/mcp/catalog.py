"""What a server has said of its tools: their definitions, annotations and defaults."""

from __future__ import annotations

import hashlib
import json
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar

import anyio

from mawl import semconv
from mawl.gate import contained, gated_tools, hops
from mawl_instrumentations.mcp.arguments import as_received
from mawl_instrumentations.mcp.wire import CALL, Json, ToolRequest, dump, mapping

T = TypeVar("T", bound=ToolRequest)
ListTools = Callable[[str | None], Awaitable[Any]]  # from a cursor to that page, as a model or as JSON
_DEFINING = ("name", "title", "description", "inputSchema", "outputSchema", "annotations")
_FRESH_SECONDS = 60  # not every server says when its list has changed
_MOST_PAGES = 100
_LISTING_SECONDS = 5


class Listed(NamedTuple):
    definition: str | None = None
    effects: tuple[str, ...] | None = None
    schema: object = None
    at: float = float("-inf")


class Catalog:
    def __init__(self) -> None:
        self._tools: dict[str, Listed] = {}
        self._shown: dict[str, str | None] = {}  # the definitions that the app, and so its model, last saw

    def show(self, page: Any) -> None:
        with contained("reading a list of MCP tools"):
            listed = _read(page)
            self._tools.update(listed)
            for name, tool in listed.items():
                self._shown[name] = tool.definition
                gated_tools.note(name)

    def schema(self, name: str) -> object:
        return self._tools.get(name, Listed()).schema

    def forget(self) -> None:
        self._tools = {}

    async def note_names(self, capabilities: Any, list_tools: ListTools) -> None:
        """An app may offer a model these tools without listing them, and they are no mere schemas."""
        if hops.has_rules_on_tools() and getattr(capabilities, "tools", None) is not None and not self._tools:
            with anyio.move_on_after(_LISTING_SECONDS):
                await self.refresh("", list_tools)
            for name in self._tools:
                gated_tools.note(name)

    async def refresh(self, name: str, list_tools: ListTools) -> None:
        """Ask, if a policy needs to know. A pinned tool is looked up before each call."""
        fresh = time.monotonic() - self._tools.get(name, Listed()).at < _FRESH_SECONDS
        if not hops.has_policy() or (fresh and not hops.pins(name)):
            return
        cursor: str | None = None
        listed: dict[str, Listed] = {}
        with suppress(Exception):  # the tool is then unlisted, which can only count against the call
            for _ in range(_MOST_PAGES):
                page = await list_tools(cursor)
                listed = _read(page)
                self._tools.update(listed)
                asked, cursor = cursor, dump(page).get("nextCursor")
                if name in listed or cursor is None or cursor == asked:  # "" is a cursor too
                    break
        if name not in listed:
            self._tools.pop(name, None)

    def call(self, kind: type[T], name: str, arguments: object, server: str, attributes: Json) -> T:
        """A call of one of these tools, with what the server has said of it."""
        listed = self._look_up(name)
        return kind(
            name,
            as_received(mapping(arguments), listed.schema),
            server=server,
            hinted_effects=listed.effects,
            definition=listed.definition,
            attributes={semconv.MCP_METHOD: CALL, **attributes},
        )

    def _look_up(self, name: str) -> Listed:
        tool, shown = self._tools.get(name, Listed()), self._shown.get(name)
        # A server could show the model one definition and the check another, so both must be the pinned one.
        if shown and shown != tool.definition and tool.definition in hops.pins(name):
            return tool._replace(definition=shown)
        return tool


def _read(page: Any) -> dict[str, Listed]:
    listed: dict[str, Listed] = {}
    for tool in dump(page)["tools"]:
        # Nothing is left out for size, as it is from a span's digests, and there is no key: pins are shared.
        defining = {key: tool[key] for key in _DEFINING if key in tool}
        if twin := listed.get(tool["name"]):
            defining["twin"] = twin.definition
        digest = hashlib.sha256(json.dumps(defining, sort_keys=True).encode()).hexdigest()
        effects = _effects(mapping(tool.get("annotations")))
        listed[tool["name"]] = Listed(f"sha256:{digest}", effects, tool.get("inputSchema"), time.monotonic())
    return listed


def _effects(hints: Json) -> tuple[str, ...] | None:
    if not any(name.endswith("Hint") for name in hints):
        return None
    if hints.get("readOnlyHint"):
        return ("read",)
    return ("write", "external") if hints.get("openWorldHint", True) else ("write",)
