"""The patches for mcp 1.x, which makes no spans and carries no trace context of its own."""

from __future__ import annotations

from contextlib import suppress
from importlib import import_module
from typing import Any
from weakref import WeakKeyDictionary

import anyio

from mawl.gate import hops
from mawl.patching import Patcher, Proceed
from mawl_instrumentations.mcp import transports, wire
from mawl_instrumentations.mcp.client import Link, Unparsed, with_params
from mawl_instrumentations.mcp.server import Incoming
from mawl_instrumentations.mcp.wire import Json

mcp: Any = import_module("mcp")  # untyped, since the type checker sees 2.x
_links: WeakKeyDictionary[object, Link] = WeakKeyDictionary()


class _UnansweredError(BaseException):
    """The SDK has swallowed the client's cancellation, of which the gate must hear."""


def install(patch: Patcher) -> None:
    patch.intercept("mcp.shared.session:BaseSession.send_request", _send_request)
    patch.intercept("mcp.shared.session:BaseSession.__aexit__", _close)
    patch.intercept("mcp.client.session:ClientSession.initialize", _initialize)
    patch.intercept("mcp.client.session:ClientSession.list_tools", _list_tools)
    patch.intercept("mcp.client.session:ClientSession._received_notification", _notified)
    patch.intercept("mcp.server.lowlevel.server:Server._handle_request", _handle_request)


def _link(session: Any) -> Link:
    if session not in _links:
        address = transports.address_of(session._write_stream)
        _links[session] = Link(address, mcp.McpError, lambda error: mcp.McpError(mcp.ErrorData(**error)))
    return _links[session]


def _listing(cursor: str | None) -> Any:
    return mcp.types.ListToolsRequest(method="tools/list", params={"cursor": cursor})


async def _send_request(
    proceed: Proceed, self: Any, request: Any, result_type: Any, request_read_timeout_seconds: Any = None
) -> Any:
    if not isinstance(self, mcp.ClientSession):
        return await proceed()
    link, data = _link(self), wire.dump(request)
    method, params = data["method"], data.get("params", {})

    def list_tools(cursor: str | None) -> Any:
        timeout = filter(None, [request_read_timeout_seconds])  # the first releases take none
        return proceed.function(mcp.ClientRequest(_listing(cursor)), mcp.ListToolsResult, *timeout)

    def send(params: Json) -> Any:
        return proceed(request=with_params(request, params), result_type=Unparsed)

    if method == wire.CALL:
        await link.catalog.refresh(wire.subject(params), list_tools)
    if link.tasks.awaits(method, params):
        result = result_type.model_validate(await link.poll(method, params, send))
    elif method in wire.DECIDED or hops.in_run():
        result = result_type.model_validate(await link.request(method, params, send))
    else:
        result = await proceed()
    if method == "initialize":
        link.version = str(result.protocolVersion)
    return result


async def _initialize(proceed: Proceed, self: Any) -> Any:
    def list_tools(cursor: str | None) -> Any:
        return self.send_request(mcp.ClientRequest(_listing(cursor)), mcp.ListToolsResult)

    result = await proceed()
    await _link(self).catalog.note_names(result.capabilities, list_tools)
    return result


def _close(proceed: Proceed, self: Any) -> Any:
    if self in _links:
        _links[self].tasks.close()
    return proceed()


async def _list_tools(proceed: Proceed, self: Any) -> Any:
    page = await proceed()
    _link(self).catalog.show(page)
    return page


def _notified(proceed: Proceed, self: Any, notification: Any) -> Any:
    if notification.root.method == wire.LIST_CHANGED:
        _link(self).catalog.forget()
    return proceed()


async def _handle_request(proceed: Proceed, self: Any, message: Any, req: Any, session: Any) -> None:
    data = wire.dump(req)
    asked = data.get("params", {})
    answers: list[tuple[Json, Any]] = []

    async def answer(request: Any) -> Any:
        """Run a handler, and keep its response back."""
        responses = []

        async def keep(response: Any) -> None:
            responses.append(response)

        await proceed(message=_Responder(message, keep), req=request)
        if not responses:
            raise _UnansweredError
        return responses[0]

    async def handle(params: Json) -> Json:
        response = await answer(req if params is asked else with_params(req, params))
        reply = {"error" if isinstance(response, mcp.ErrorData) else "result": wire.dump(response)}
        answers.append((reply, response))
        return reply

    async def list_tools(cursor: str | None) -> Any:
        return (await answer(_listing(cursor))).root

    incoming = Incoming(
        self,
        session,
        data["method"],
        asked,
        message.request_id,
        session.client_params and str(session.client_params.protocolVersion),
        getattr(getattr(message, "message_metadata", None), "request_context", None),  # for the span only
        list_tools,
    )
    with suppress(_UnansweredError):
        reply = await incoming.serve(handle)
        response = answers[0][1] if answers and answers[0][0] is reply else _response(reply)
        with suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):  # the client has gone
            await message.respond(response)


class _Responder:
    def __init__(self, message: Any, respond: Any) -> None:
        self._message, self.respond = message, respond

    def __getattr__(self, name: str) -> Any:
        return getattr(self._message, name)


def _response(reply: Json) -> Any:
    return mcp.ErrorData(**reply["error"]) if "error" in reply else mcp.types.Result(**reply["result"])
