"""The serving end."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from opentelemetry.trace import SpanKind

from mawl import gate
from mawl.gate import PolicyDenied, hops
from mawl.patching import Proceed
from mawl_instrumentations.a2a import wire


class ServedRun(wire.Run):
    layer = "a2a.server"


class _Queue:
    """Reads the answer from what the executor sends."""

    def __init__(self, queue: Any, answer: wire.Answer) -> None:
        self._queue, self._answer = queue, answer

    async def enqueue_event(self, event: Any) -> None:
        self._answer.add(event)
        await self._queue.enqueue_event(event)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._queue, name)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._queue)


async def serve_and_close(
    proceed: Proceed, name: str, description: str | None, request: Any, queue: Any
) -> None:
    """For a handler's `_run_event_stream`, which closes the queue once the executor has run."""
    if not await serve(lambda _, watched: proceed(queue=watched), name, description, request, queue):
        await queue.close()


async def serve(
    execute: Callable[..., Awaitable[None]], name: str, description: str | None, request: Any, queue: Any
) -> bool:
    """Run an executor as the agent `name`. Says whether it was let start."""
    message, answer = request.message, wire.Answer()
    call = ServedRun(name, wire.task(message), description, kind=SpanKind.SERVER)
    with hops.serving(
        _headers(request.call_context.state if request.call_context else {}), wire.purpose(message)
    ):
        try:
            passage = await gate.abegin(call)
        except PolicyDenied as denied:
            await queue.enqueue_event(wire.rejection(request, str(denied)))
            return False
        try:
            with passage.active():
                passage.substitute()  # an injected fault is raised here
                await execute(request, _Queue(queue, answer))
        except BaseException as error:
            if answer.is_whole and not isinstance(error, Exception):
                passage.finish(answer)  # the SDK cancels an executor that lingers after its last event
            passage.fail(error)
            raise
        passage.finish(answer)
    return True


def _headers(state: Mapping[str, Any]) -> Mapping[str, Any]:
    if "grpc_context" in state:
        return dict(state["grpc_context"].invocation_metadata() or ())
    if "headers" not in state:
        gate.unseen("an A2A caller's limits, as the server's call context has no state['headers']")
    return dict(state.get("headers") or {})
