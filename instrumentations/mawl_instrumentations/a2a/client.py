"""The calling end."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Callable, Mapping
from contextlib import aclosing
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from opentelemetry.trace import SpanKind

from mawl import gate, semconv
from mawl.gate import first_step, hops
from mawl_instrumentations.a2a import wire
from mawl_instrumentations.mcp import addresses

NAME = "mawl.agent"  # in a call's `ClientCallContext.state`


class Outgoing(NamedTuple):
    """A message as the app gave it, and where it goes."""

    message: Any
    url: str
    state: Mapping[str, Any]
    headers: Mapping[str, str]


class RemoteRun(wire.Run):
    layer = "a2a"


class _Answering(gate.Collector):
    def __init__(self, answer: wire.Answer) -> None:
        self._answer = answer

    def add(self, item: Any) -> None:
        """It has been added already."""

    def result(self) -> wire.Answer:
        return self._answer


async def delegate(
    outgoing: Outgoing, send: Callable[[dict[str, str]], Any], *, streamed: bool
) -> AsyncGenerator[Any, None]:
    """The events that answer a message. `send` takes the request's headers, and returns those events."""
    gate.unseen("what a remote A2A agent does, unless it runs mawl too")
    call, answer = _call(outgoing), wire.Answer()
    passage = await gate.abegin(call)

    async def exchange() -> AsyncGenerator[Any, None]:
        events, event = await _opened(send, outgoing)
        async with aclosing(events):
            while event is not None:
                hops.take_taint(None)
                answer.add(event)
                if answer.is_whole or not streamed:  # apps seldom read on after the last event
                    passage.finish(answer)
                yield event
                event = await anext(events, None)

    async with aclosing(gate.astream(call, exchange, _Answering(answer), passage)) as stream:
        event = await _first(stream)
        while event is not None:
            yield event
            event = await anext(stream, None)


async def _opened(send: Callable[..., Any], outgoing: Outgoing) -> tuple[Any, Any]:
    """The events, and the first of them. The request goes out when that one is asked for."""
    theirs = outgoing.headers
    with hops.delegating({k.lower(): v for k, v in theirs.items()}, wire.purpose(outgoing.message)) as ours:
        kept = {name: value for name, value in theirs.items() if name.lower() not in ours}
        events = send({**kept, **ours})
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


def _call(outgoing: Outgoing) -> RemoteRun:
    """Never named by its card, in which a remote agent can claim to be anyone."""
    address = addresses.of_url(outgoing.url if "://" in outgoing.url else f"grpc://{outgoing.url}")
    where = urlsplit(address.text)
    name = outgoing.state.get(NAME) or hops.delegate_asked_for() or f"{where.netloc}{where.path}".rstrip("/")
    attributes = {key: address.attributes[key] for key in (semconv.SERVER_ADDRESS, semconv.SERVER_PORT)}
    return RemoteRun(
        name or "unknown", wire.task(outgoing.message), kind=SpanKind.CLIENT, attributes=dict(attributes)
    )
