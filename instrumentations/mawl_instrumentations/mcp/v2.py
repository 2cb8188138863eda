"""The patches for mcp 2.x, which has spans of its own for the handshake and for listings."""

from __future__ import annotations

from collections.abc import Awaitable
from contextvars import ContextVar
from dataclasses import replace
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from mcp import ErrorData, MCPError, types
from mcp.server.connection import NotifyOnlyOutbound
from mcp.shared.direct_dispatcher import DirectDispatcher
from pydantic import TypeAdapter

from mawl.patching import Patcher, Proceed
from mawl_instrumentations.mcp import addresses, server, transports, wire
from mawl_instrumentations.mcp.client import Link, Unparsed, with_params
from mawl_instrumentations.mcp.tasks import POLLS
from mawl_instrumentations.mcp.wire import Json

_links: WeakKeyDictionary[object, Link] = WeakKeyDictionary()
_reader: ContextVar[Any] = ContextVar("mawl.mcp.reader", default=None)  # the client in `read_resource`


def install(patch: Patcher) -> None:
    if patch.since("2.4"):  # middleware changes a request after `send_request`, and `request` gets round it
        patch.intercept("mcp.client.session:ClientSession._run_middleware", _run_middleware)
    else:
        patch.intercept("mcp.client.session:ClientSession.send_request", _send_request)
    # A cached listing passes through no public method of the session, in the SDK's client or in FastMCP's.
    patch.intercept("mcp.client.session:ClientSession._absorb_tool_listing", _listed)
    patch.intercept("mcp.client.session:ClientSession._intercept_notification", _notified)
    for opening in "initialize", "discover":
        patch.intercept(f"mcp.client.session:ClientSession.{opening}", _open)
    patch.intercept("mcp.client.client:Client.__aenter__", _connect)
    patch.intercept("mcp.client.session:ClientSession.__aexit__", _close)
    patch.intercept("mcp.client.client:Client.read_resource", _read_resource)
    patch.intercept("mcp.client.caching:ClientResponseCache.read", _read_cache)
    patch.intercept("mcp.server._otel:otel_span", server.note_span)
    # Not `Server.get_request_handler`: an extension serves its resources without calling that handler.
    patch.intercept("mcp.server.runner:ServerRunner._compose_server_middleware", _compose)


def _error(data: Json) -> MCPError:
    return MCPError.from_error_data(ErrorData(**data))


def _link(session: Any) -> Link:
    if session not in _links:
        if isinstance(session._dispatcher, DirectDispatcher):
            address = addresses.IN_PROCESS
        else:
            address = transports.address_of(getattr(session._dispatcher, "_write_stream", object()))
        _links[session] = Link(address, MCPError, _error)
    _links[session].version = session.protocol_version
    return _links[session]


def _list_tools(session: Any, timeout: float | None, cursor: str | None) -> Awaitable[Any]:
    request = types.ListToolsRequest(params=types.PaginatedRequestParams(cursor=cursor))
    return session.send_request(request, types.ListToolsResult, timeout)  # type: ignore[no-any-return]


async def _open(proceed: Proceed, self: Any) -> Any:
    result = await proceed()
    await _link(self).catalog.note_names(result.capabilities, partial(_list_tools, self, None))
    return result


async def _connect(proceed: Proceed, self: Any) -> Any:
    """The SDK's own client does not always open its session by `initialize` or `discover`."""
    client, session = await proceed(), self.session
    await _link(session).catalog.note_names(session.server_capabilities, partial(_list_tools, session, None))
    return client


async def _look_up(session: Any, method: str, params: Json, timeout: float | None) -> None:
    if method == wire.CALL:
        await _link(session).catalog.refresh(wire.subject(params), partial(_list_tools, session, timeout))


async def _request(session: Any, method: str, params: Json, send: Any) -> Json:
    link = _link(session)
    result = await (link.poll if method in POLLS else link.request)(method, params, send)
    if result.get("isError") and session.discover_result:  # a refusal, too, must have the revision's form
        result.setdefault("resultType", "complete")
    return result


async def _run_middleware(
    proceed: Proceed, self: Any, method: str, params: Any, opts: Any, write: Any
) -> Any:
    if method not in wire.DECIDED and method not in POLLS:
        return await proceed()

    async def gated(method: str, final: Any, options: Any) -> Json:
        return await _request(self, method, wire.mapping(final), lambda sent: write(method, sent, options))

    # Out here, since the listing goes through middleware too, which may hold a lock around each request.
    await _look_up(self, method, wire.mapping(params), opts.get("timeout"))
    return await proceed(write=gated)


async def _send_request(
    proceed: Proceed, self: Any, request: Any, result_type: Any, request_read_timeout_seconds: float | None
) -> Any:
    if request.method not in wire.DECIDED and request.method not in POLLS:
        return await proceed()
    params = wire.dump(request).get("params", {})

    def send(sent: Json) -> Any:
        return proceed(
            request=request if sent is params else with_params(request, sent), result_type=Unparsed
        )

    await _look_up(self, request.method, params, request_read_timeout_seconds)
    result = await _request(self, request.method, params, send)
    if isinstance(result_type, TypeAdapter):
        return result_type.validate_python(result, by_name=False)
    return result_type.model_validate(result, by_name=False)


def _close(proceed: Proceed, self: Any) -> Any:
    if self in _links:
        _links[self].tasks.close()
    return proceed()


def _listed(proceed: Proceed, self: Any) -> Any:
    page = proceed()
    _link(self).catalog.show(page)
    return page


def _notified(proceed: Proceed, self: Any, method: str) -> Any:
    if method == wire.LIST_CHANGED:
        _link(self).catalog.forget()
    return proceed()


async def _read_resource(proceed: Proceed, self: Any) -> Any:
    token = _reader.set(self)
    try:
        return await proceed()
    finally:
        _reader.reset(token)


async def _read_cache(proceed: Proceed, method: str, params_key: str) -> Any:
    """What one agent was allowed to read, the next may not be, and it taints that one too."""
    hit, client = await proceed(), _reader.get()
    if hit is None or client is None or method != wire.READ:
        return hit
    kept = wire.dump(hit)

    async def send(_: Json) -> Json:
        return kept

    result = await _link(client.session).request(wire.READ, {"uri": params_key}, send)
    return hit if result == kept else type(hit).model_validate(result)


def _compose(proceed: Proceed, self: Any, inner: Any) -> Any:
    """The gate goes inside the server's middleware, which may turn a caller away or change its request."""
    return proceed(inner=partial(_serve, self, inner))


def _session(connection: Any) -> object:
    """From the 2026 revision each request has its own `Connection`. Those of a stream share a channel."""
    return connection.outbound if isinstance(connection.outbound, NotifyOnlyOutbound) else connection


async def _serve(runner: Any, inner: Any, context: Any) -> Any:
    method, version = context.method, context.protocol_version
    if (method not in wire.DECIDED and method not in POLLS) or context.request_id is None:
        return await inner(context)
    asked = wire.mapping(context.params)
    answers: list[tuple[Json, MCPError | None]] = []

    async def handle(params: Json) -> Json:
        try:
            answer = await inner(context if params is asked else replace(context, params=params))
            answers.append(({"result": answer}, None))
        except MCPError as error:
            answers.append(({"error": wire.dump(error.error)}, error))
        return answers[0][0]

    async def list_tools(cursor: str | None) -> Any:
        params = {"_meta": asked.get("_meta") or {}} | ({} if cursor is None else {"cursor": cursor})
        listing = replace(context, method="tools/list", params=params)
        return types.ListToolsResult.model_validate(await inner(listing))

    incoming = server.Incoming(
        runner.server,
        _session(runner.connection),
        method,
        asked,
        context.request_id,
        version,
        context.request,
        list_tools,
    )
    try:
        reply = await incoming.serve(handle)
        if answers and answers[0][0] is reply:
            if answers[0][1] is not None:
                raise answers[0][1]
            return reply["result"]
    finally:
        answers.clear()  # an error's traceback leads back to this list
    if "error" in reply:
        raise _error(reply["error"])
    return runner._serialize(method, version, {"resultType": "complete"} | reply["result"])
