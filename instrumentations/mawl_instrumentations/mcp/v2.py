"""The patches for mcp 2.x, which has spans of its own for the handshake and for listings."""

from __future__ import annotations

from collections.abc import Awaitable
from contextvars import ContextVar
from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

from mcp import ClientSession, ErrorData, MCPError, types
from mcp.shared.direct_dispatcher import DirectDispatcher
from pydantic import TypeAdapter

from mawl.patching import Patcher
from mawl_instrumentations.mcp import addresses, server, transports, wire
from mawl_instrumentations.mcp.client import Link, Unparsed, with_params
from mawl_instrumentations.mcp.wire import Json

_links: WeakKeyDictionary[object, Link] = WeakKeyDictionary()
_reader: ContextVar[Any] = ContextVar("mawl.mcp.reader", default=None)  # the client in `read_resource`


def install(patch: Patcher) -> None:
    if hasattr(ClientSession, "request"):  # from 2.4, it and middleware get round `send_request`
        patch.wrap("mcp.client.session:ClientSession._run_middleware", _run_middleware)
    else:
        patch.wrap("mcp.client.session:ClientSession.send_request", _send_request)
    patch.wrap("mcp.client.session:ClientSession._absorb_tool_listing", _listed)
    patch.wrap("mcp.client.session:ClientSession._intercept_notification", _notified)
    patch.wrap("mcp.client.client:Client.read_resource", _read_resource)
    patch.wrap("mcp.client.caching:ClientResponseCache.read", _read_cache)
    patch.wrap("mcp.server._otel:otel_span", server.note_span)
    patch.wrap("mcp.server.runner:ServerRunner._compose_server_middleware", _compose)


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


async def _look_up(session: Any, method: str, params: Json, timeout: float | None) -> None:
    def list_tools(cursor: str | None) -> Awaitable[Any]:
        request = types.ListToolsRequest(params=types.PaginatedRequestParams(cursor=cursor))
        return session.send_request(request, types.ListToolsResult, timeout)  # type: ignore[no-any-return]

    if method == wire.CALL:
        await _link(session).catalog.refresh(wire.subject(params), list_tools)


async def _request(session: Any, method: str, params: Json, send: Any) -> Json:
    result = await _link(session).request(method, params, send)
    if result.get("isError") and session.discover_result:  # a refusal, too, must have the revision's form
        result.setdefault("resultType", "complete")
    return result


async def _run_middleware(wrapped: Any, session: Any, args: Any, kwargs: Any) -> Any:
    method, params, options, write = args
    if method not in wire.DECIDED:
        return await wrapped(*args, **kwargs)

    async def gated(method: str, final: Any, options: Any) -> Json:
        return await _request(session, method, wire.mapping(final), lambda sent: write(method, sent, options))

    # Out here, since the listing goes through middleware too, which may hold a lock around each request.
    await _look_up(session, method, wire.mapping(params), options.get("timeout"))
    return await wrapped(method, params, options, gated)


async def _send_request(wrapped: Any, session: Any, args: Any, kwargs: Any) -> Any:
    async def bound(
        request: Any, result_type: Any, request_read_timeout_seconds: Any = None, *more: Any, **named: Any
    ) -> Any:
        if request.method not in wire.DECIDED:
            return await wrapped(*args, **kwargs)
        params, timeout = wire.dump(request).get("params", {}), request_read_timeout_seconds

        def send(sent: Json) -> Any:
            return wrapped(with_params(request, sent), Unparsed, timeout, *more, **named)

        await _look_up(session, request.method, params, timeout)
        result = await _request(session, request.method, params, send)
        if isinstance(result_type, TypeAdapter):
            return result_type.validate_python(result, by_name=False)
        return result_type.model_validate(result, by_name=False)

    return await bound(*args, **kwargs)


def _listed(wrapped: Any, session: Any, args: Any, kwargs: Any) -> Any:
    page = wrapped(*args, **kwargs)
    _link(session).catalog.show(page)
    return page


def _notified(wrapped: Any, session: Any, args: Any, kwargs: Any) -> Any:
    if args[0] == wire.LIST_CHANGED:
        _link(session).catalog.forget()
    return wrapped(*args, **kwargs)


async def _read_resource(wrapped: Any, client: Any, args: Any, kwargs: Any) -> Any:
    token = _reader.set(client)
    try:
        return await wrapped(*args, **kwargs)
    finally:
        _reader.reset(token)


async def _read_cache(wrapped: Any, cache: Any, args: Any, kwargs: Any) -> Any:
    """What one agent was allowed to read, the next may not be, and it taints that one too."""
    hit, client = await wrapped(*args, **kwargs), _reader.get()
    if hit is None or client is None or args[0] != wire.READ:
        return hit
    kept = wire.dump(hit)

    async def send(_: Json) -> Json:
        return kept

    result = await _link(client.session).request(wire.READ, {"uri": args[1]}, send)
    return hit if result == kept else type(hit).model_validate(result)


def _compose(wrapped: Any, runner: Any, args: Any, kwargs: Any) -> Any:
    """The gate goes inside the server's middleware, which may turn a caller away or change its request."""
    (inner,) = args

    async def gated(context: Any) -> Any:
        if context.method not in wire.DECIDED or context.request_id is None:
            return await inner(context)
        answers: list[tuple[Json, Any]] = []

        async def handle(params: Json) -> Json:
            try:
                answer = await inner(
                    context if params is incoming.params else replace(context, params=params)
                )
                answers.append(({"result": answer}, answer))
            except MCPError as error:
                answers.append(({"error": wire.dump(error.error)}, error))
            return answers[0][0]

        async def list_tools(cursor: str | None) -> Any:
            params = {"_meta": incoming.params.get("_meta") or {}} | ({"cursor": cursor} if cursor else {})
            listing = replace(context, method="tools/list", params=params)
            return types.ListToolsResult.model_validate(await inner(listing))

        incoming = server.Incoming(
            runner.server,
            context.method,
            wire.mapping(context.params),
            context.request_id,
            context.protocol_version,
            context.request,
            list_tools,
        )
        reply = await incoming.serve(handle)
        untouched = bool(answers) and answers[0][0] is reply
        if "error" in reply:
            raise answers[0][1] if untouched else _error(reply["error"])
        if untouched:
            return reply["result"]
        return runner._serialize(
            context.method, context.protocol_version, {"resultType": "complete"} | reply["result"]
        )

    return wrapped(gated)
