"""The calling end."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from functools import partial
from typing import Any
from urllib.parse import urlsplit

from a2a.client.client import ClientCallContext
from opentelemetry.trace import SpanKind

from mawl import gate, semconv
from mawl.gate import hops
from mawl.gate.streams import first_step
from mawl.patching import Patcher
from mawl_instrumentations.a2a import wire
from mawl_instrumentations.mcp import addresses

NAME = "mawl.agent"  # in a call's `ClientCallContext.state`


class RemoteRun(wire.Run):
    layer = "a2a"


class _Answering(gate.Collector):
    def __init__(self, answer: wire.Answer) -> None:
        self._answer = answer

    def add(self, item: Any) -> None:
        """It has been added already."""

    def result(self) -> wire.Answer:
        return self._answer


def install(patch: Patcher) -> None:
    patch.wrap("a2a.client.base_client:BaseClient.send_message", _send)


def _send(wrapped: Callable[..., Any], client: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return _delegated(wrapped, client, *args, **kwargs)


async def _delegated(
    send: Callable[..., Any], client: Any, request: Any, *, context: Any = None
) -> AsyncGenerator[Any, None]:
    gate.unseen("what a remote A2A agent does, unless it runs mawl too")
    context = context or ClientCallContext()
    call, answer = _call(client, request, context), wire.Answer()
    passage = await gate.abegin(call)
    streamed = client._config.streaming and client._card.capabilities.streaming

    async def exchange() -> AsyncGenerator[Any, None]:
        events, event = await _opened(partial(send, request), request, context)
        async with aclosing(events):
            while event is not None:
                hops.take_taint(None)
                if payload := event.WhichOneof("payload"):
                    answer.add(getattr(event, payload))
                if answer.is_whole or not streamed:  # apps seldom read on after the last event
                    passage.finish(answer)
                yield event
                event = await anext(events, None)

    async with aclosing(gate.astream(call, exchange, _Answering(answer), passage)) as stream:
        event = await _first(stream)
        while event is not None:
            yield event
            event = await anext(stream, None)


async def _opened(send: Callable[..., Any], request: Any, context: Any) -> tuple[Any, Any]:
    """The events, and the first of them. The request goes out when that one is asked for."""
    theirs = context.service_parameters or {}
    with hops.delegating({k.lower(): v for k, v in theirs.items()}, wire.purpose(request.message)) as ours:
        kept = {name: value for name, value in theirs.items() if name.lower() not in ours}
        events = send(context=context.model_copy(update={"service_parameters": {**kept, **ours}}))
        try:
            return events, await _first(events)
        except Exception:
            hops.take_taint(None)  # an error's text is the remote agent's too
            raise


async def _first(events: Any) -> Any:
    try:
        return await first_step(events)
    except StopAsyncIteration:
        return None


def _call(client: Any, request: Any, context: Any) -> RemoteRun:
    """Never named by its card, in which a remote agent can claim to be anyone."""
    url = client._interface.url if client._interface else getattr(client._transport, "url", "")
    address = addresses.of_url(url if "://" in url else f"grpc://{url}")
    where = urlsplit(address.text)
    name = context.state.get(NAME) or hops.delegate_asked_for() or f"{where.netloc}{where.path}".rstrip("/")
    attributes = {key: address.attributes[key] for key in (semconv.SERVER_ADDRESS, semconv.SERVER_PORT)}
    return RemoteRun(
        name or "unknown", wire.task(request.message), kind=SpanKind.CLIENT, attributes=dict(attributes)
    )
