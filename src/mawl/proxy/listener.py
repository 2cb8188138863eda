"""Clients over Streamable HTTP. Each has a session, and so a run and a server connection, of its own."""

from __future__ import annotations

import asyncio
import secrets
import socket
import time
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import uvicorn
from starlette.datastructures import Headers
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from mawl._internal import diagnostics
from mawl.errors import MawlError
from mawl.proxy import messages
from mawl.proxy.framing import Buffer, Oversize
from mawl.proxy.session import Server, Session
from mawl.server import access
from mawl.server.http_config import http_config
from mawl.server.refusal import Refusal
from mawl_instrumentations.mcp import wire
from mawl_instrumentations.mcp.wire import Json

PATH = "/mcp"
MOST_SESSIONS = 100
IDLE_SECONDS = 3600
_SESSION = "mcp-session-id"
_SILENT_SECONDS = 15  # after which a response sends a comment, so that nothing on its way times it out
_MOST_KEPT = 100  # of the server's messages, for a client that has no stream open


class _Stream:
    """One HTTP response. It is JSON if there is nothing to send before the answer, and else events."""

    def __init__(self, scope: Scope, receive: Receive, send: Send, client: _Client) -> None:
        self._scope, self._receive, self._send, self._client = scope, receive, send, client
        self._headers = {_SESSION: client.id}
        self._has_started = self._is_closed = False

    async def send(self, message: Json) -> None:
        if self._is_closed:
            await self._client.send(message)
        else:
            await self.write(_event(message))

    async def write(self, body: bytes, *, more: bool = True) -> None:
        if not self._has_started:
            self._has_started = True
            kind = {"content-type": "text/event-stream", "cache-control": "no-cache, no-transform"}
            headers = Headers(self._headers | kind | {"x-accel-buffering": "no"}).raw
            await self._send({"type": "http.response.start", "status": 200, "headers": headers})
        await self._send({"type": "http.response.body", "body": body, "more_body": more})

    async def keep_open(self, until: asyncio.Future[Any]) -> bool:
        """Returns False if the client went first."""
        gone = asyncio.ensure_future(self._receive())
        either = [until, gone]
        while not (await asyncio.wait(either, timeout=_SILENT_SECONDS, return_when=asyncio.FIRST_COMPLETED))[
            0
        ]:
            await self.write(b":\n\n")
        gone.cancel()
        self._is_closed = True
        return until.done()

    async def finish(self, answer: Json | list[Json] | None, *, was_request: bool) -> None:
        if self._has_started or (was_request and answer is None):
            answers = answer if isinstance(answer, list) else [answer] if answer else []
            await self.write(b"".join(map(_event, answers)), more=False)
        elif answer is None:
            await Response(None, 202, self._headers)(self._scope, self._receive, self._send)
        else:
            status = 400 if isinstance(answer, dict) and answer["id"] is None else 200
            await _json(answer, status, self._headers)(self._scope, self._receive, self._send)


class _Client:
    def __init__(self, server: Server, limit: int) -> None:
        self.id, self.session = secrets.token_hex(16), Session(server, self.send, limit)
        self.busy, self.used = 0, time.monotonic()
        self.listening: tuple[_Stream, asyncio.Future[None]] | None = None
        self.kept: deque[Json] = deque(maxlen=_MOST_KEPT)

    async def send(self, message: Json) -> None:
        if self.listening and not self.listening[1].done():
            await self.listening[0].write(_event(message))
        else:
            self.kept.append(message)

    def stop_listening(self) -> None:
        if self.listening:
            self.listening[1].cancel()


class Listener:
    """The ASGI application."""

    def __init__(self, connect: Callable[[], Server], limit: int, token: str | None) -> None:
        self._connect, self._limit, self._token = connect, limit, token
        self._clients: dict[str, _Client] = {}
        self._tasks: set[asyncio.Task[Any]] = set()
        self._is_stopping = False

    async def serve(self, listening: socket.socket) -> None:
        listener = self

        class HttpServer(uvicorn.Server):
            async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
                await listener.close()  # first, or uvicorn would wait for the streams that are open
                await super().shutdown(sockets)

        await HttpServer(http_config(self, shutdown_seconds=1)).serve([listening])

    async def close(self) -> None:
        self._is_stopping = True
        for client in self._clients.values():
            client.session.end("The proxy is stopping.")
        if self._tasks:
            await asyncio.wait(self._tasks)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await self._handle(scope, receive, send)
        except Refusal as refusal:
            error = messages.error(None, messages.INVALID_REQUEST, f"mawl: {refusal}")
            await _json(error, refusal.status, refusal.headers)(scope, receive, send)

    async def _handle(self, scope: Scope, receive: Receive, send: Send) -> None:
        method, headers = scope["method"], dict(Headers(scope=scope))
        access.check_request(method, headers, self._token)
        if scope["path"].rstrip("/") not in ("", PATH):
            raise Refusal(404, f"the MCP endpoint is {PATH}")
        if method not in ("POST", "GET", "DELETE"):
            raise Refusal(405, "use POST, GET or DELETE", {"allow": "POST, GET, DELETE"})
        data = await self._body(receive)
        is_new = _SESSION not in headers
        client = (
            await self._open(data if method == "POST" else b"")
            if is_new
            else self._clients.get(headers[_SESSION])
        )
        if client is None or client.session.ended.is_set():
            raise Refusal(404, "that session has ended. Begin another with `initialize`")
        stream = _Stream(scope, receive, send, client)
        client.busy += 1
        try:
            if method == "POST":
                await self._post(client, data, stream, is_new=is_new)
            elif method == "GET":
                await self._get(client, stream)
            else:
                client.session.end("The client has ended the session.")
                await Response(None, 204)(scope, receive, send)
        finally:
            client.busy, client.used = client.busy - 1, time.monotonic()

    async def _body(self, receive: Receive) -> bytes:
        body, more = Buffer(self._limit), True
        while more:
            part = await receive()
            if part["type"] != "http.request":
                raise Refusal(400, "the request was cut short")
            body.add(part.get("body", b""))
            more = part.get("more_body", False)
        return body.take()

    async def _post(self, client: _Client, data: bytes, stream: _Stream, *, is_new: bool) -> None:
        handling = self._start(client.session.from_client(data, stream.send))
        if await stream.keep_open(handling):
            answer = handling.result()
            await stream.finish(answer, was_request=answer is None and _is_request(data, self._limit))
        else:
            answer = None
            client.session.withdraw(stream.send)
        if is_new and "result" not in wire.mapping(answer):
            client.session.end("The handshake failed.")

    async def _get(self, client: _Client, stream: _Stream) -> None:
        await stream.write(b":\n\n")
        while client.kept:
            await stream.write(_event(client.kept.popleft()))
        client.stop_listening()  # a client opens another when it has lost the first
        client.listening = stream, (until := asyncio.get_running_loop().create_future())
        if client.session.ended.is_set() or await stream.keep_open(until):
            await stream.write(b"", more=False)
        until.cancel()

    async def _open(self, data: bytes) -> _Client:
        try:
            first = wire.mapping(messages.parse(data, self._limit)) if data else {}
        except messages.Invalid as invalid:
            raise Refusal(413 if isinstance(data, Oversize) else 400, f"refused, since {invalid}") from None
        if first.get("method") != "initialize":
            # A client that prefers the revision of 2026-07-28 takes this as its cue to shake hands.
            raise Refusal(400, "begin a session with `initialize`, since a policy counts by session")
        self._make_room()
        client = _Client(self._connect(), self._limit)
        self._clients[client.id] = client
        try:
            await client.session.open()
        except MawlError as error:
            del self._clients[client.id]
            diagnostics.logger().warning(str(error))
            raise Refusal(502, "the MCP server cannot be started") from None
        self._start(self._close_when_over(client))
        return client

    def _make_room(self) -> None:
        """Many clients never end their sessions, so the one that has been idle longest gives way."""
        live = [client for client in self._clients.values() if not client.session.ended.is_set()]
        idle = [client for client in live if not client.busy]
        if self._is_stopping or (len(live) >= MOST_SESSIONS and not idle):
            raise Refusal(
                503, "the proxy is stopping" if self._is_stopping else "too many sessions are in use"
            )
        if len(live) >= MOST_SESSIONS:
            min(idle, key=lambda client: client.used).session.end("The session was idle.")

    async def _close_when_over(self, client: _Client) -> None:
        while not client.session.ended.is_set():
            with suppress(TimeoutError):
                await asyncio.wait_for(client.session.ended.wait(), IDLE_SECONDS / 60)
            if not client.busy and time.monotonic() - client.used > IDLE_SECONDS:
                break
        del self._clients[client.id]
        client.stop_listening()
        await client.session.close(at_once=self._is_stopping)

    def _start(self, work: Any) -> asyncio.Task[Any]:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)
        return task


def _is_request(data: bytes, limit: int) -> bool:
    """One that was cancelled has no response, and its client takes status 202 for a fault."""
    with suppress(messages.Invalid):
        return {"id", "method"} <= wire.mapping(messages.parse(data, limit)).keys()
    return False


def _event(message: Json) -> bytes:
    return b"event: message\ndata: %b\n\n" % messages.encode(message)


def _json(body: object, status: int, headers: Mapping[str, str] | None) -> Response:
    return Response(messages.encode(body), status, headers, "application/json")
