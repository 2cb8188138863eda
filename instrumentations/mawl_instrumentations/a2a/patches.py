"""The patches on the SDK. Its 1.0 replaced the clients, the handlers and every type."""

from __future__ import annotations

from collections.abc import AsyncGenerator
from functools import partial
from typing import Any

from mawl.patching import Patcher, Proceed
from mawl_instrumentations.a2a import v0_3
from mawl_instrumentations.a2a.client import Outgoing, delegate
from mawl_instrumentations.a2a.server import serve, serve_and_close

_HANDLERS = "a2a.server.request_handlers"


def client(patch: Patcher) -> None:
    if patch.since("1.0"):
        patch.intercept("a2a.client.base_client:BaseClient.send_message", _send)
    else:
        v0_3.client(patch)


def server(patch: Patcher) -> None:
    if patch.since("1.0"):
        patch.intercept(f"{_HANDLERS}:DefaultRequestHandler._setup_active_task", _set_up)
        patch.intercept(f"{_HANDLERS}:LegacyRequestHandler._run_event_stream", _run_legacy)
    else:
        v0_3.server(patch)


def _send(proceed: Proceed, self: Any, request: Any, context: Any) -> AsyncGenerator[Any, None]:
    from a2a.client import ClientCallContext

    context = context or ClientCallContext()
    return delegate(
        Outgoing(request.message, _url(self), context.state, context.service_parameters or {}),
        lambda headers: proceed(context=context.model_copy(update={"service_parameters": headers})),
        streamed=self._config.streaming and self._card.capabilities.streaming,
    )


def _url(client: Any) -> str:
    """Where the client sends to. Early ones keep no interface, and then only an HTTP transport knows."""
    transport = getattr(client._transport, "_base", client._transport)  # under a tenant's decorator
    return getattr(getattr(client, "_interface", None) or transport, "url", "")


class _Executor:
    """Stands in for the app's executor in one task."""

    def __init__(self, executor: Any, card: Any) -> None:
        self.execute = partial(serve, executor.execute, card.name, card.description)
        self.cancel = executor.cancel


async def _set_up(proceed: Proceed, self: Any) -> Any:
    task, request = await proceed()
    if not isinstance(task._agent_executor, _Executor):
        task._agent_executor = _Executor(task._agent_executor, self._agent_card)
    return task, request


async def _run_legacy(proceed: Proceed, self: Any, request: Any, queue: Any) -> None:
    await serve_and_close(proceed, self._agent_card.name, self._agent_card.description, request, queue)
