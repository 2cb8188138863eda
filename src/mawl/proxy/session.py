"""One client's session with the server: what is decided, what is passed on, and under which id."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

from mawl import gate, semconv
from mawl._internal import diagnostics
from mawl.gate import hops
from mawl.proxy import messages, tools
from mawl.proxy.messages import CANCELLED, LIST_TOOLS, META, Invalid
from mawl_instrumentations.mcp import wire
from mawl_instrumentations.mcp.addresses import Address
from mawl_instrumentations.mcp.client import JsonLink
from mawl_instrumentations.mcp.tasks import POLLS, STATUS
from mawl_instrumentations.mcp.wire import Json

Send = Callable[[Json], Awaitable[None]]
MOST_REQUESTS = 10_000  # in flight, in one session
_FIRST_OWN_ID = 2**30  # well within what any language takes as an integer
_CANCEL_SECONDS = 1  # for which a server may still answer a request that was cancelled
_ENVELOPE = [META + name for name in ("protocolVersion", "clientCapabilities", "clientInfo")]
_SUBSCRIPTION = f"{META}subscriptionId"  # the id of the request that subscribed
_TASK_NOTIFICATIONS = ("notifications/tasks", "notifications/tasks/status")
_revealed: dict[str, str] = {}  # secrets by their references, for all sessions, since they may share a server


class Server(Protocol):
    """The connection to a server. It gives what arrives to `Session.from_server`."""

    address: Address

    async def open(self, session: Session) -> None: ...

    def send(self, message: Json) -> None:
        """Never waits. A request that cannot be delivered is given to `Session.fail`."""

    async def close(self, *, at_once: bool) -> None: ...


@dataclass(eq=False)
class Request:
    """A request in flight: a client's, or with no `send`, the proxy's own."""

    message: Json
    send: Send | None = None  # for what the server says in the course of it
    server_id: int | None = None
    reply: asyncio.Future[Json] | None = None  # once it has been forwarded
    is_cancelled: bool = False


class Session:
    """To the gate, a session is one run. `send` takes the server's messages that belong to no request."""

    def __init__(self, server: Server, send: Send, limit: int) -> None:
        self.link, self.limit = JsonLink(server.address), limit
        self.ended = asyncio.Event()
        self.why_ended = ""
        self._server, self._send, self._run = server, send, os.urandom(8).hex()
        self._requests: dict[asyncio.Task[Any], Request] = {}
        self._forwarded: dict[str, Request] = {}  # by the server's id as text, as some servers echo it
        self._last_kept_id, self._last_own_id = -1, _FIRST_OWN_ID
        self._lister = tools.Lister(self._list_tools)
        with hops.serving({}, session=self):
            self._in_run = gate.Position()

    async def open(self) -> None:
        await self._server.open(self)

    def end(self, why: str) -> None:
        """Nothing more is forwarded, and each request in flight gets this as its error."""
        if not self.ended.is_set():
            self.why_ended = why
            self.ended.set()
            for task, request in self._requests.items():
                if request.reply is None:
                    task.cancel()
            for server_id in list(self._forwarded):
                self.fail(server_id, why)

    async def close(self, *, at_once: bool = False) -> None:
        self.end("The session with the MCP server was closed.")
        if self._requests:
            await asyncio.wait(self._requests, timeout=1)
        self.link.tasks.close()
        await self._server.close(at_once=at_once)

    # From the client.

    async def from_client(self, data: bytes, send: Send) -> Json | list[Json] | None:
        """Handle a message or a batch, in a task of its own. Returns the response, if one is due."""
        try:
            parsed = messages.parse(data, self.limit)
        except Invalid as invalid:
            return self._refuse(invalid)
        if not (isinstance(parsed, list) and 0 < len(parsed) <= MOST_REQUESTS):
            return await self._handle(parsed, send)
        responses = await asyncio.gather(*(self._handle(message, send) for message in parsed))
        return list(filter(None, responses)) or None

    def withdraw(self, send: Send) -> None:
        """Nobody will read what is sent there, so its requests must not start. Those that have, go on."""
        for task, request in self._requests.items():
            if request.send == send and request.reply is None:
                request.is_cancelled = True
                task.cancel()

    async def _handle(self, parsed: object, send: Send) -> Json | None:
        try:
            message = messages.check(parsed)
            if "method" in message:
                messages.check_request(message)
        except Invalid as invalid:
            return self._refuse(invalid)
        if "method" in message and "id" in message:
            return await self._respond(Request(message, send))
        if message.get("method") == CANCELLED:
            self._cancel(message)
        else:
            self._server.send(message)
        return None

    def _refuse(self, invalid: Invalid) -> Json | None:
        text = f"mawl refused a message from the client: {invalid}."
        diagnostics.warn_once(text)
        if "method" not in invalid.fields and invalid.fields.keys() & {"result", "error"}:
            self._server.send(messages.error(invalid.id, wire.INTERNAL_ERROR, text))  # which waits for it
            return None
        return messages.error(invalid.id, invalid.code, text)

    def _cancel(self, notification: Json) -> None:
        params = wire.mapping(notification.get("params"))
        id = params.get("requestId")
        found = [(task, request) for task, request in self._requests.items() if request.message["id"] == id]
        for task, request in found:
            request.is_cancelled = True
            if request.reply is None:
                task.cancel()
            elif not request.reply.done():
                self._server.send(notification | {"params": params | {"requestId": request.server_id}})
                asyncio.get_running_loop().call_later(_CANCEL_SECONDS, request.reply.cancel)
        if not found and str(id) not in self._forwarded:
            self._server.send(notification)

    async def _respond(self, request: Request) -> Json | None:
        id, task = request.message["id"], asyncio.current_task()
        assert task
        if self.ended.is_set():
            return messages.error(id, wire.CONNECTION_CLOSED, self.why_ended)
        if len(self._requests) >= MOST_REQUESTS:
            return messages.error(id, wire.INTERNAL_ERROR, f"mawl has {MOST_REQUESTS:,} requests in flight.")
        self._requests[task] = request
        try:
            reply = await self._reply(request)
        except asyncio.CancelledError:
            if not (request.is_cancelled or self.ended.is_set()):
                raise
            task.uncancel()
            if not request.is_cancelled:
                return messages.error(id, wire.CONNECTION_CLOSED, self.why_ended)
            was_answered = request.reply and not request.reply.cancelled()  # some clients wait for that
            return messages.error(id, wire.INTERNAL_ERROR, "Request cancelled") if was_answered else None
        except Exception as error:
            diagnostics.report("handling an MCP request", error, outcome="the client gets an error")
            return messages.error(id, wire.INTERNAL_ERROR, f"mawl failed with {type(error).__name__}.")
        finally:
            del self._requests[task]
        return _concealed({"jsonrpc": "2.0", **reply, "id": id})

    async def _reply(self, request: Request) -> Json:
        method = request.message["method"]
        if method in wire.DECIDED:
            return await self._decide(request)
        reply = await self._exchange(request)
        if method == LIST_TOOLS:
            self.link.catalog.show(tools.page_in(reply))
        elif method == "initialize" and (version := wire.mapping(reply.get("result")).get("protocolVersion")):
            self.link.version = str(version)
        elif method in POLLS:
            return self.link.tasks.polled(method, request.message["params"], reply)
        return reply

    async def _decide(self, request: Request) -> Json:
        message, link = request.message, self.link
        method, params, meta = message["method"], message["params"], messages.meta(message)
        attributes = {semconv.REQUEST_ID: str(message["id"]), semconv.MCP_RUN: self._run}
        if revision := messages.revision(message):
            attributes[semconv.MCP_PROTOCOL_VERSION] = revision
        if method == wire.CALL:
            envelope = {key: meta[key] for key in _ENVELOPE if key in meta}
            await link.catalog.refresh(params["name"], partial(self._lister.page, envelope))
        call = link.call(method, params, attributes)

        async def exchange(sent: Json) -> Json:
            if isinstance(call, gate.ToolCall) and call.secrets:
                _revealed.update(call.secrets)
            return await self._exchange(request, sent)

        if "traceparent" in meta or "baggage" in meta:
            with hops.serving(meta, wire.purpose(method, params), session=self) as taint:
                reply = await link.run(call, params, exchange)
                reply = wire.with_taint(reply, level) if (level := taint()) else reply
        else:  # nothing is added to the request of a client that does not trace
            with self._in_run.active():
                reply = await link.run(call, params, exchange, propagate=False)
        if revision and call.refused and "result" in reply:
            reply["result"]["resultType"] = "complete"
        return reply

    # To the server.

    async def _exchange(self, request: Request, params: Json | None = None) -> Json:
        if self.ended.is_set():
            return messages.error(None, wire.CONNECTION_CLOSED, self.why_ended)
        server_id = request.server_id = self._unused_id(request.message["id"])
        request.reply = asyncio.get_running_loop().create_future()
        self._forwarded[str(server_id)] = request
        try:
            changes = {"id": server_id} if params is None else {"id": server_id, "params": params}
            self._server.send(request.message | changes)
            reply = await request.reply
            if request.is_cancelled and "error" in reply:  # which says nothing of the tool, or of its task
                raise asyncio.CancelledError
            return reply
        finally:
            if self._forwarded.pop(str(server_id), None) and not request.is_cancelled:  # its time is up
                self._server.send({"jsonrpc": "2.0", "method": CANCELLED, "params": {"requestId": server_id}})

    def _unused_id(self, wanted: object) -> int:
        """No id is sent twice, or a late result could pass unchecked as the answer to another request."""
        if isinstance(wanted, int) and self._last_kept_id < wanted < _FIRST_OWN_ID:
            self._last_kept_id = wanted
            return wanted
        self._last_own_id += 1
        return self._last_own_id

    async def _list_tools(self, params: Json) -> Json:
        return await self._exchange(Request({"jsonrpc": "2.0", "id": None, "method": LIST_TOOLS}), params)

    # From the server.

    def awaits(self, server_id: object) -> bool:
        return str(server_id) in self._forwarded

    def fail(self, server_id: object, why: str, code: int = wire.CONNECTION_CLOSED) -> None:
        self._resolve(server_id, messages.error(server_id, code, why))

    async def from_server(self, data: bytes, about: object = None) -> None:
        """Pass on a message or a batch. `about` is the id of the request whose HTTP response brought it."""
        try:
            parsed = messages.parse(data, self.limit)
        except Invalid as invalid:
            self._drop(invalid, about)
            return
        for message in parsed if isinstance(parsed, list) else [parsed]:
            try:
                await self._pass_on(messages.check(message), about)
            except Invalid as invalid:
                self._drop(invalid, about)

    async def _pass_on(self, message: Json, about: object) -> None:
        if "method" in message:
            request = self._forwarded.get(str(about)) or self._request_behind(message)
            send = request.send if request and request.send else self._send
            await send(_concealed(self._heeded(message)))
        elif (server_id := about if message.get("id") is None else message["id"]) is None:
            await self._send(_concealed(message))  # an error about a message that it could not read
        else:
            message.pop("error" if message.get("error") is None else "result", None)
            request = self._forwarded.get(str(server_id))
            is_read = request and request.message["method"] in (*wire.DECIDED, *POLLS)
            if is_read and not isinstance(message.get("result", {}), dict):
                raise Invalid("its result is not an object", message)
            self._resolve(server_id, self._for_subscriber(message, "result"))
            await asyncio.sleep(0)  # so that the client gets it before what the server sent after it

    def _resolve(self, server_id: object, response: Json) -> None:
        request = self._forwarded.get(str(server_id))
        if request and request.reply and not request.reply.done():
            del self._forwarded[str(server_id)]
            request.reply.set_result(response)

    def _drop(self, invalid: Invalid, about: object) -> None:
        text = f"mawl refused a message from the server: {invalid}."
        diagnostics.warn_once(text)
        id = invalid.id if "jsonrpc" in invalid.fields else None  # a line of its log may have an id too
        if "method" not in invalid.fields:
            self.fail(id if about is None else about, text, wire.INTERNAL_ERROR)
        elif id is not None:
            self._server.send(messages.error(id, invalid.code, text))

    def _request_behind(self, message: Json) -> Request | None:
        """Over stdio only progress says which request it is about. Anything else goes with the latest."""
        token = wire.mapping(message.get("params")).get("progressToken")
        for request in reversed(self._forwarded.values()):
            if request.send and token in (None, messages.meta(request.message).get("progressToken")):
                return request
        return None

    def _heeded(self, message: Json) -> Json:
        """A server's request or notification as the client is to get it."""
        method, params = message["method"], wire.mapping(message.get("params"))
        if method == wire.LIST_CHANGED:
            self.link.catalog.forget()
        elif method in _TASK_NOTIFICATIONS and self.link.tasks.awaits(STATUS, params):
            message["params"] = self.link.tasks.polled(STATUS, params, {"result": params})["result"]
        elif method == CANCELLED:  # of a request of its own, unless it ends a subscription
            request = self._forwarded.get(str(params.get("requestId")))
            if request and request.message["method"] == "subscriptions/listen":
                message["params"] = params | {"requestId": request.message["id"]}
        return self._for_subscriber(message, "params")

    def _for_subscriber(self, message: Json, part: str) -> Json:
        meta = messages.meta(message, part)
        if _SUBSCRIPTION in meta and (request := self._forwarded.get(str(meta[_SUBSCRIPTION]))):
            meta[_SUBSCRIPTION] = request.message["id"]
        return message


def _concealed(message: Json) -> Json:
    """The gate conceals a secret in its own call's result. A log, or a later call, may show it too."""
    if not _revealed:
        return message
    parts = {part: message[part] for part in ("params", "result", "error") if part in message}
    return message | gate.conceal(parts, _revealed)
