"""A session is given only a pair of streams. This finds the transport that made them.

No ordinary seam sees both a stream and its address. Wrapping the transport functions would miss most calls,
since apps, frameworks and the SDK itself import them by name, and `Client.server` is on 2.x's `Client` alone.
A stream that is not found here has the address `UNKNOWN`, which every server's denials apply to.
"""

from __future__ import annotations

import functools
import gc
import inspect
import pkgutil
import weakref
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from types import AsyncGeneratorType, CodeType
from typing import Any

from mawl.gate import contained
from mawl.patching import Patcher, SeamError
from mawl_instrumentations.mcp import addresses
from mawl_instrumentations.mcp.addresses import Address

_HTTP = "mcp.client.streamable_http"
_watched: set[CodeType] = set()
_open: dict[int, Address] = {}  # by the id of the client's write stream, for as long as it is held open


def install(patch: Patcher) -> None:
    _watch(patch, "mcp.client.stdio:stdio_client", "server")
    _watch(patch, "mcp.client.sse:sse_client", "url")
    _watch(patch, "mcp.shared.memory:create_client_server_memory_streams")
    if patch.since("1.8"):
        _watch(patch, patch.first(f"{_HTTP}:streamable_http_client", f"{_HTTP}:streamablehttp_client"), "url")
    patch.on_undo(_opened_earlier.cache_clear)


def address_of(stream: Any) -> Address:
    with contained("finding an MCP server's address"):
        stream = inspect.unwrap(stream)  # another instrumentor's proxy
        return _open.get(id(stream)) or _recover(stream)
    return addresses.UNKNOWN


def _watch(patch: Patcher, target: str, *needed: str) -> None:
    """Replace the generator function inside a transport's decorator, which every name for it leads to."""
    transport = pkgutil.resolve_name(patch.first(target))
    decorated = inspect.unwrap(transport, stop=lambda f: f.__globals__["__name__"] == "contextlib")
    cells = [cell for cell in decorated.__closure__ or () if inspect.isasyncgenfunction(cell.cell_contents)]
    if len(cells) != 1:
        raise SeamError(f"{target} is not made by asynccontextmanager")
    (cell,) = cells
    original = cell.cell_contents
    signature = inspect.signature(original)
    if missing := set(needed) - signature.parameters.keys():
        raise SeamError(f"{target} has no parameter {min(missing)!r}")

    @functools.wraps(original)
    async def watched(*args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        async with asynccontextmanager(original)(*args, **kwargs) as streams:
            _, write, *_ = streams[0] if isinstance(streams[0], tuple) else streams
            with contained("noting an MCP server's address"):
                _open[id(write)] = _address(signature.bind(*args, **kwargs).arguments)
            try:
                yield streams
            finally:
                _open.pop(id(write), None)

    _watched.add(original.__code__)
    cell.cell_contents = watched
    patch.on_undo(lambda: setattr(cell, "cell_contents", original))


def _recover(stream: object) -> Address:
    """A transport that was opened unwatched is a suspended generator, which still has its arguments."""
    for reference in _opened_earlier():
        frame = generator.ag_frame if (generator := reference()) else None
        if frame and any(value is stream for value in frame.f_locals.values()):
            return _address(frame.f_locals)
    return addresses.UNKNOWN


@functools.cache
def _opened_earlier() -> list[weakref.ref[AsyncGeneratorType[Any, Any]]]:
    """Only the heap knows of them. One search is enough, since every later transport is watched."""
    generators = (found for found in gc.get_objects() if type(found) is AsyncGeneratorType)
    return [weakref.ref(generator) for generator in generators if generator.ag_code in _watched]


def _address(given: Mapping[str, Any]) -> Address:
    if "url" in given:
        return addresses.of_url(str(given["url"]))
    if "server" in given:
        return addresses.of_command(given["server"].command, given["server"].args)
    return addresses.IN_PROCESS
