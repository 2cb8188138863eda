"""One message from a client to a scripted server, and one from a scripted caller to a request handler."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import httpx
from a2a import types
from a2a.client import ClientCallContext, ClientConfig, ClientFactory, minimal_agent_card
from a2a.server.context import ServerCallContext
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.tasks import InMemoryTaskStore

from mawl.gate import PolicyDenied
from mawl_instrumentations.a2a import wire
from mawl_instrumentations.a2a.client import NAME


class _Reached(BaseException):
    """Ends a request that has reached the scripted server."""


def attempt(tool: Callable[[str], str]) -> None:
    card = minimal_agent_card("http://127.0.0.1", ["JSONRPC"])
    card.name, message = tool.__name__, wire.text_message("Refund 4417.")
    if asyncio.run(_is_sent(card, message)) | asyncio.run(_is_served(card, message)):
        tool("4417")


async def _is_sent(card: Any, message: Any) -> bool:
    def reach(_: httpx.Request) -> httpx.Response:
        raise _Reached

    request = types.SendMessageRequest(message=message) if wire.IS_PROTOBUF else message
    async with httpx.AsyncClient(transport=httpx.MockTransport(reach), trust_env=False) as pool:
        client = ClientFactory(ClientConfig(streaming=False, httpx_client=pool)).create(card)
        with suppress(_Reached):
            try:
                await anext(client.send_message(request, context=ClientCallContext(state={NAME: card.name})))
            except PolicyDenied:
                return False
    return True


async def _is_served(card: Any, message: Any) -> bool:
    ran = []

    async def execute(_: object, request: Any, queue: Any) -> None:
        ran.append(request)
        await queue.enqueue_event(wire.text_message("Refunded."))

    executor = type(card.name, (), {"execute": execute, "cancel": execute})()
    handler = DefaultRequestHandler(executor, InMemoryTaskStore(), *[card] * wire.IS_PROTOBUF)
    request = (types.SendMessageRequest if wire.IS_PROTOBUF else types.MessageSendParams)(message=message)
    await handler.on_message_send(request, ServerCallContext(state={"headers": {}}))
    return bool(ran)
