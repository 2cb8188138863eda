"""Middleware that puts each request of a web app in a `mawl.scope`."""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable, Iterable, Mapping, MutableMapping
from contextlib import ExitStack
from typing import Any
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from mawl.gate import scopes
from mawl.gate.control import Position
from mawl.gate.responses import Body

__all__ = ["ASGIMiddleware", "WSGIMiddleware"]

Values = Mapping[str, Any]
Connection = MutableMapping[str, Any]  # what ASGI calls a scope


class ASGIMiddleware:
    """Runs each HTTP request and WebSocket in a scope, with its streamed body and background tasks.

    `scope` gets the ASGI scope, and returns the arguments of `mawl.scope` as a dict. It may be async. If it
    raises, the request fails and the app is not called. To continue from `mawl.headers()` in another service,
    return the request's headers as `headers`. The lifespan is in no scope.
    """

    def __init__(
        self, app: Callable[..., Awaitable[None]], scope: Callable[[Any], Values | Awaitable[Values]]
    ) -> None:
        self.app, self._values_for = app, scope

    async def __call__(self, scope: Connection, receive: Any, send: Any) -> None:
        if scope["type"] == "lifespan":
            return await self.app(scope, receive, send)
        values = self._values_for(scope)
        with _scope_of(await values if inspect.isawaitable(values) else values):
            return await self.app(scope, receive, send)


class WSGIMiddleware:
    """Runs each request in a scope, until the server closes its body.

    `scope` gets the WSGI environ, and returns the arguments of `mawl.scope` as a dict.
    If it raises, the request fails.
    """

    def __init__(self, app: WSGIApplication, scope: Callable[[WSGIEnvironment], Values]) -> None:
        self.app, self._values_for = app, scope

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        # The first block takes the scope off the server's thread again, and leaves it open.
        with Position().active(), ExitStack() as request:
            request.enter_context(_scope_of(self._values_for(environ)))
            chunks = self.app(environ, start_response)
            if type(chunks) in (list, tuple, environ.get("wsgi.file_wrapper")):
                return chunks  # no code of the app's is left to run, and servers send these faster
            body = _ScopedBody(chunks)
            body.request = request.pop_all()
            return body


class _ScopedBody(Body[bytes]):
    request: ExitStack
    _error: BaseException | None = None

    def __next__(self) -> bytes:
        try:
            return super().__next__()
        except StopIteration:
            raise
        except BaseException as error:
            self._error = error
            raise

    def close(self) -> None:
        error, self._error = self._error, None
        try:
            super().close()
        finally:
            with Position().active():
                self.request.__exit__(type(error) if error else None, error, None)


def _scope_of(values: object) -> scopes.Scope:
    if not isinstance(values, Mapping):
        raise TypeError(
            f"The middleware's scope function must return a dict, such as {{'user': name}}, "
            f"and it returned a {type(values).__name__}."
        )
    return scopes.scope(**values)
