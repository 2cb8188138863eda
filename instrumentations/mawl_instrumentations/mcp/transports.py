"""A session is given only a pair of streams. This finds the transport that made them."""

from __future__ import annotations

import functools
import gc
import inspect
import pkgutil
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from types import AsyncGeneratorType
from typing import Any

from mawl.diagnostics import contained
from mawl.patching import Patcher
from mawl_instrumentations.mcp import addresses
from mawl_instrumentations.mcp.addresses import Address

_TRANSPORTS = {
    "mcp.client.sse": ("sse_client",),
    "mcp.client.stdio": ("stdio_client",),
    "mcp.client.streamable_http": ("streamable_http_client", "streamablehttp_client"),
    "mcp.shared.memory": ("create_client_server_memory_streams",),
}
_open: dict[int, Address] = {}  # by the id of the client's write stream, for as long as it is held open


def install(patch: Patcher) -> None:
    for module, names in _TRANSPORTS.items():
        _watch(patch, pkgutil.resolve_name(patch.first(*(f"{module}:{name}" for name in names))))


def address_of(stream: Any) -> Address:
    with contained("finding an MCP server's address"):
        stream = inspect.unwrap(stream)  # another instrumentor's proxy
        return _open.get(id(stream)) or _recover(stream)
    return addresses.UNKNOWN


def _watch(patch: Patcher, transport: Callable[..., Any]) -> None:
    """Apps import a transport by name before mawl starts, so replace the generator inside its decorator."""
    decorated = inspect.unwrap(transport, stop=lambda f: f.__globals__["__name__"] == "contextlib")
    (cell,) = decorated.__closure__
    original = cell.cell_contents

    @functools.wraps(original)
    async def watched(*args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        async with asynccontextmanager(original)(*args, **kwargs) as streams:
            _, write, *_ = streams[0] if isinstance(streams[0], tuple) else streams
            with contained("noting an MCP server's address"):
                _open[id(write)] = _address(inspect.signature(original).bind(*args, **kwargs).arguments)
            try:
                yield streams
            finally:
                _open.pop(id(write), None)

    cell.cell_contents = watched
    patch.on_undo(lambda: setattr(cell, "cell_contents", original))


def _recover(stream: object) -> Address:
    """A transport that was opened unwatched is a suspended generator, which still has its arguments."""
    for found in gc.get_objects():
        frame = found.ag_frame if type(found) is AsyncGeneratorType else None
        if frame and frame.f_code.co_name in _TRANSPORTS.get(frame.f_globals.get("__name__", ""), ()):
            variables = frame.f_locals
            if any(value is stream for value in variables.values()):
                return _address(variables)
    return addresses.UNKNOWN


def _address(given: Mapping[str, Any]) -> Address:
    if "url" in given:
        return addresses.of_url(str(given["url"]))
    if "server" in given:
        return addresses.of_command(given["server"].command, given["server"].args)
    return addresses.IN_PROCESS
