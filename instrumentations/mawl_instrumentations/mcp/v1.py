"""The patches for mcp 1.x, which makes no spans and carries no trace context of its own."""

from __future__ import annotations

from contextlib import suppress
from importlib import import_module
from typing import Any
from weakref import WeakKeyDictionary

import anyio

from mawl.gate import hops
from mawl.patching import Patcher
from mawl_instrumentations.mcp import transports, wire
from mawl_instrumentations.mcp.client import Link, Unparsed, with_params
from mawl_instrumentations.mcp.server import Incoming
from mawl_instrumentations.mcp.wire import Json

mcp: Any = import_module("mcp")  # untyped, since the type checker sees 2.x
_links: WeakKeyDictionary[object, Link] = WeakKeyDictionary()


class _UnansweredError(BaseException):
    """The SDK has swallowed the client's cancellation, of which the gate must hear."""


def install(patch: Patcher) -> None:
    patch.wrap("mcp.client.session:ClientSession.send_request", _send_request)
    patch.wrap("mcp.client.session:ClientSession.list_tools", _list_tools)
    patch.wrap("mcp.client.session:ClientSession._received_notification", _notified)
    patch.wrap("mcp.server.lowlevel.server:Server._handle_request", _handle_request)


def _link(session: Any) -> Link:
    if session not in _links:
        address = transports.address_of(session._write_stream)
        _links[session] = Link(address, mcp.McpError, lambda error: mcp.McpError(mcp.ErrorData(**error)))
    return _links[session]


def _listing(cursor: str | None) -> Any:
    return mcp.types.ListToolsRequest(method="tools/list", params={"cursor": cursor})


async def _send_request(wrapped: Any, session: Any, args: Any, kwargs: Any) -> Any:
    async def bound(
        request: Any, result_type: Any, request_read_timeout_seconds: Any = None, *more: Any, **named: Any
    ) -> Any:
        link, data, timeout = _link(session), wire.dump(request), request_read_timeout_seconds
        method, params = data["method"], data.get("params", {})

        async def send(params: Json) -> Any:
            changed = with_params(getattr(request, "root", request), params)
            return await wrapped(changed, Unparsed, timeout, *more, **named)

        if method == wire.CALL:
            await link.catalog.refresh(
                wire.subject(params), lambda cursor: wrapped(_listing(cursor), mcp.ListToolsResult, timeout)
            )
        if method in wire.DECIDED or hops.in_run():
            result = result_type.model_validate(await link.request(method, params, send))
        else:
            result = await wrapped(*args, **kwargs)
        if method == "initialize":
            link.version = str(result.protocolVersion)
        return result

    return await bound(*args, **kwargs)


async def _list_tools(wrapped: Any, session: Any, args: Any, kwargs: Any) -> Any:
    page = await wrapped(*args, **kwargs)
    _link(session).catalog.show(page)
    return page


def _notified(wrapped: Any, session: Any, args: Any, kwargs: Any) -> Any:
    if args[0].root.method == wire.LIST_CHANGED:
        _link(session).catalog.forget()
    return wrapped(*args, **kwargs)


async def _handle_request(wrapped: Any, server: Any, args: Any, kwargs: Any) -> None:
    message, request, session, *rest = args
    data = wire.dump(request)
    answers: list[tuple[Json, Any]] = []

    async def answer(request: Any) -> Any:
        """Run a handler, and keep its response back."""
        responses = []

        async def keep(response: Any) -> None:
            responses.append(response)

        await wrapped(_Responder(message, keep), request, session, *rest, **kwargs)
        if not responses:
            raise _UnansweredError
        return responses[0]

    async def handle(params: Json) -> Json:
        response = await answer(request if params is incoming.params else with_params(request, params))
        reply = {"error" if isinstance(response, mcp.ErrorData) else "result": wire.dump(response)}
        answers.append((reply, response))
        return reply

    async def list_tools(cursor: str | None) -> Any:
        return (await answer(_listing(cursor))).root

    incoming = Incoming(
        server,
        data["method"],
        data.get("params", {}),
        message.request_id,
        session.client_params and str(session.client_params.protocolVersion),
        getattr(getattr(message, "message_metadata", None), "request_context", None),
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
