"""The serving end."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from opentelemetry.trace import SpanKind

from mawl import gate
from mawl.gate import PolicyDenied, field, hops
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
    call = ServedRun(
        name, wire.task(message), description, kind=SpanKind.SERVER, conversation=_context(name, request)
    )
    call.human = ""  # the sender is an agent, for all that is known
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


def _context(name: str, request: Any) -> gate.Conversation:
    """A client may send any `context_id`, so one that has logged in reaches only its own contexts.

    It is private to no task store: the executor keeps a context's history, and may well keep it on disk.
    """
    caller, task = request.call_context, request.current_task
    namespace = name, field(caller, "tenant") or "", field(caller, "user", "user_name") or ""
    return gate.Conversation(
        "a2a", request.context_id, namespace, resumed=bool(task) and wire.is_paused(task)
    )


def _headers(state: Mapping[str, Any]) -> Mapping[str, Any]:
    if "grpc_context" in state:
        return dict(state["grpc_context"].invocation_metadata() or ())
    if "headers" not in state:
        gate.unseen("an A2A caller's limits, as the server's call context has no state['headers']")
    return dict(state.get("headers") or {})
