"""The patches on the releases before 1.0."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from contextvars import ContextVar
from functools import partial
from typing import Any

from mawl import gate
from mawl.patching import Patcher, Proceed
from mawl_instrumentations.a2a.client import Outgoing, delegate
from mawl_instrumentations.a2a.server import serve_and_close

_card: ContextVar[Any] = ContextVar("mawl.a2a.card", default=None)


def client(patch: Patcher) -> None:
    from a2a.client.transports.base import ClientTransport

    patch.intercept_overrides(ClientTransport, "send_message", _send)
    patch.intercept_overrides(ClientTransport, "send_message_streaming", _send_streaming)


def server(patch: Patcher) -> None:
    from a2a.server import request_handlers as handlers

    patch.intercept(f"{handlers.__name__}:DefaultRequestHandler._run_event_stream", _run)
    # Routes bind these classes' methods as they are built, so a patch on those would miss existing servers.
    for kind in (handlers.JSONRPCHandler, handlers.RESTHandler, handlers.GrpcHandler):
        kind.request_handler = property(_noting_card, _keep_handler)
        patch.on_undo(partial(delattr, kind, "request_handler"))


async def _send(proceed: Proceed, self: Any, request: Any, context: Any) -> Any:
    async def once(context: Any) -> AsyncGenerator[Any, None]:
        yield await proceed(context=context)

    async with aclosing(_delegate(once, self, request, context, streamed=False)) as events:
        return await anext(events, None)


def _send_streaming(proceed: Proceed, self: Any, request: Any, context: Any) -> AsyncGenerator[Any, None]:
    return _delegate(proceed, self, request, context, streamed=True)


class _State(ChainMap[str, Any]):
    """Our entries over the app's state, which still gets what its interceptors write."""

    def __setitem__(self, key: str, value: Any) -> None:
        next((entries for entries in self.maps if key in entries), self.maps[-1])[key] = value


def _delegate(
    send: Callable[..., Any], transport: Any, request: Any, context: Any, *, streamed: bool
) -> AsyncGenerator[Any, None]:
    from a2a.client import ClientCallContext

    if hasattr(transport, "stub"):
        gate.unseen("what an A2A agent does with its caller's limits, which gRPC before 1.0 does not carry")
    context = context or ClientCallContext()
    http = context.state.get("http_kwargs") or {}

    def send_with(headers: dict[str, str]) -> Any:
        state = _State({"http_kwargs": {**http, "headers": headers}}, context.state)
        return send(context=context.model_copy(update={"state": state}))

    url, headers = getattr(transport, "url", ""), dict(http.get("headers") or {})
    return delegate(Outgoing(request.message, url, context.state, headers), send_with, streamed=streamed)


def _noting_card(protocol: Any) -> Any:
    _card.set(protocol.agent_card)
    return vars(protocol)["request_handler"]


def _keep_handler(protocol: Any, handler: Any) -> None:
    vars(protocol)["request_handler"] = handler


async def _run(proceed: Proceed, self: Any, request: Any, queue: Any) -> None:
    """This is a task of its own, so a handler that the executor calls does not get this one's card."""
    card = _card.get()
    _card.set(None)
    name, description = (card.name, card.description) if card else (type(self.agent_executor).__name__, None)
    await serve_and_close(proceed, name, description, request, queue)
