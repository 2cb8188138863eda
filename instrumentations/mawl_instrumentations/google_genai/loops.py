"""Makes one run of the client's own loop of function calls, and a conversation of a chat."""

from __future__ import annotations

from typing import Any

from mawl import gate
from mawl.patching import Patcher, Proceed
from mawl_instrumentations.conversations import held_by
from mawl_instrumentations.google_genai.api import LAYER


class _Loop(gate.WorkflowCall):
    layer = LAYER


def _loop(owner: Any) -> _Loop | None:
    if gate.in_model_call():
        return None
    if hasattr(owner, "send_message"):
        return _Loop("chat", traced=False, conversation=held_by(LAYER, owner, cleared=False))
    return None if gate.hops.in_run() else _Loop("generate_content", traced=False)


def _whole(proceed: Proceed, self: Any) -> Any:
    return gate.run(loop, proceed) if (loop := _loop(self)) else proceed()


async def _whole_async(proceed: Proceed, self: Any) -> Any:
    return await (gate.arun(loop, proceed) if (loop := _loop(self)) else proceed())


def _streamed(proceed: Proceed, self: Any) -> Any:
    return gate.stream(loop, proceed, gate.Last()) if (loop := _loop(self)) else proceed()


async def _streamed_async(proceed: Proceed, self: Any) -> Any:
    """Some releases send the first request when this is awaited, and others when it is first read."""
    if (loop := _loop(self)) is None:
        return await proceed()
    passage = await gate.abegin(loop)
    try:
        with passage.active():
            chunks = await proceed()
    except BaseException as error:
        passage.fail(error)
        raise
    return gate.astream(loop, lambda: chunks, gate.Last(), passage)


def install(patch: Patcher) -> None:
    for module, kind, method in ("models", "Models", "generate_content"), ("chats", "Chat", "send_message"):
        patch.intercept(f"google.genai.{module}:{kind}.{method}", _whole)
        patch.intercept(f"google.genai.{module}:{kind}.{method}_stream", _streamed)
        patch.intercept(f"google.genai.{module}:Async{kind}.{method}", _whole_async)
        patch.intercept(f"google.genai.{module}:Async{kind}.{method}_stream", _streamed_async)
