"""The ASGI app, its routes and its listening socket."""

from __future__ import annotations

import errno
import socket
import sqlite3
from collections.abc import Sequence
from pathlib import Path

import uvicorn
from starlette.applications import Starlette
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route
from starlette.types import Message, Receive, Scope, Send

from mawl.errors import MawlError
from mawl.server import access, metrics, otlp
from mawl.server.approvals import ApprovalPages, is_for_approvers
from mawl.server.approvers import Approvers
from mawl.server.http_config import http_config
from mawl.server.labs import LabPages
from mawl.server.list_pages import ListPages
from mawl.server.pages import RunPages
from mawl.server.receiver import Receiver, media_type
from mawl.server.refusal import Refusal
from mawl.server.service import Service
from mawl.server.site import Site

_TRACES, _METRICS, _HEALTH = "/v1/traces", "/metrics", "/healthz"
_FINAL = (400, 413, 415)  # refusals of a sender that was let in, after which it drops the spans
_MAX_CONNECTIONS = 2000  # past which uvicorn answers 503
_SHUTDOWN_SECONDS = 5


class App:
    """The ASGI application."""

    def __init__(
        self,
        service: Service,
        *,
        token: str | None,
        approvers: Approvers | None = None,
        content: bool = False,
        workspaces: Sequence[Path] = (),
        max_request_mb: int = otlp.DEFAULT_MB,
    ) -> None:
        self.reading_token = access.ReadingToken() if content and token is None else None
        self._service, self._token = service, token
        self._site = Site(has_labs=bool(workspaces))
        pages = ListPages(service).by_path() | RunPages(service, content=content).by_path()
        if workspaces:
            pages |= LabPages(workspaces, content=content).by_path()
        self._routes = Starlette(
            routes=[
                Route(_TRACES, Receiver(service, max_request_mb).export, methods=["POST"]),
                Route("/v1/{signal}", _other_signal, methods=["POST"]),
                Route(_METRICS, self._metrics),
                Route(_HEALTH, self._health),
                *self._site.routes(pages),
                *ApprovalPages(service.held, approvers or Approvers(), self._site).routes(),
            ],
            exception_handlers=dict.fromkeys(
                (Refusal, HTTPException, sqlite3.OperationalError), self._refuse
            ),
        )
        self._routes.router.redirect_slashes = False  # an exporter would follow with a GET, or not at all

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(headers)
            await send(message)

        request, headers = Request(scope), dict(self._site.headers)
        try:
            headers |= self._admit(request)
        except Refusal as refusal:
            await (await self._refuse(request, refusal))(scope, receive, send_with_headers)
        else:
            await self._routes(scope, receive, send_with_headers)

    def _admit(self, request: Request) -> dict[str, str]:
        """Raises `Refusal`. Returns headers for the response."""
        path = request.scope["path"]
        if path == _HEALTH or is_for_approvers(path):
            return {}
        access.check_request(request.method, request.headers, self._token)
        if self.reading_token and path != _METRICS and not path.startswith("/v1/"):
            return self.reading_token.check(request)
        return {}

    def _metrics(self, _: Request) -> Response:
        return Response(self._service.metrics.exposition(), headers={"Content-Type": metrics.CONTENT_TYPE})

    async def _health(self, _: Request) -> Response:
        if self._service.is_working():
            return PlainTextResponse("ok\n")
        return PlainTextResponse("the scorer has stopped\n", 503)

    async def _refuse(self, request: Request, error: Exception) -> Response:
        if isinstance(error, HTTPException):
            refusal = Refusal(error.status_code, error.detail.lower(), error.headers)
        else:
            refusal = error if isinstance(error, Refusal) else Refusal(503, f"cannot read the index: {error}")
        path = request.scope["path"]
        if not path.startswith("/v1/"):
            return self._site.refuse(request, refusal)
        if path == _TRACES:
            self._service.metrics.answered(refusal.status)
            if refusal.status in _FINAL:
                self._service.metrics.problem("refused", "a request's spans were refused", cause=str(refusal))
        kind = otlp.PROTOBUF if media_type(request) == otlp.PROTOBUF else otlp.JSON
        return Response(otlp.failure(refusal, kind), refusal.status, refusal.headers, kind)


async def _other_signal(_: Request) -> Response:
    """As a collector answers for a signal that it has no pipeline for. A 200 would claim to have kept it."""
    raise Refusal(
        404, "mawl takes only traces: set OTEL_METRICS_EXPORTER and OTEL_LOGS_EXPORTER to none, or elsewhere"
    )


def listen(host: str, port: int) -> socket.socket:
    address = "127.0.0.1" if host.lower() == "localhost" else host  # never what a resolver makes of it
    try:
        family = socket.AF_INET6 if ":" in address else socket.AF_INET
        listener = socket.create_server((address, port), family=family)
    except (OSError, TypeError) as error:
        in_use = getattr(error, "errno", None) == errno.EADDRINUSE
        cause = "it is in use, perhaps by a collector; choose another with --port" if in_use else error
        raise MawlError(f"cannot listen on port {port} of {host}: {cause}") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or each answer waits 40 ms for an ACK
    return listener


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def http_server(app: App) -> uvicorn.Server:
    return uvicorn.Server(http_config(app, _SHUTDOWN_SECONDS, _MAX_CONNECTIONS))
