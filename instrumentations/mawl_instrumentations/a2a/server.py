"""The serving end."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Any

from a2a.helpers import new_text_message
from a2a.types import Task, TaskState, TaskStatus, TaskStatusUpdateEvent
from opentelemetry.trace import SpanKind

from mawl import gate
from mawl.gate import hops
from mawl.patching import Patcher
from mawl.policy.decision import PolicyDenied
from mawl_instrumentations.a2a import wire

Args = tuple[Any, ...]
Kwargs = dict[str, Any]
_HANDLERS = "a2a.server.request_handlers"


class ServedRun(wire.Run):
    layer = "a2a.server"


class _Executor:
    """Stands in for the app's executor in one task."""

    def __init__(self, executor: Any, card: Any) -> None:
        self.execute = partial(_serve, executor.execute, card)
        self.cancel = executor.cancel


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


def install(patch: Patcher) -> None:
    patch.wrap(f"{_HANDLERS}.default_request_handler_v2:DefaultRequestHandlerV2._setup_active_task", _set_up)
    patch.wrap(f"{_HANDLERS}.default_request_handler:LegacyRequestHandler._run_event_stream", _run_legacy)


async def _set_up(wrapped: Callable[..., Any], handler: Any, args: Args, kwargs: Kwargs) -> Any:
    task, request = await wrapped(*args, **kwargs)
    if not isinstance(task._agent_executor, _Executor):
        task._agent_executor = _Executor(task._agent_executor, handler._agent_card)
    return task, request


async def _run_legacy(wrapped: Callable[..., Any], handler: Any, args: Args, kwargs: Kwargs) -> None:
    request, queue = args
    if not await _serve(wrapped, handler._agent_card, request, queue):
        await queue.close()


async def _serve(execute: Callable[..., Awaitable[None]], card: Any, request: Any, queue: Any) -> bool:
    """Says whether the agent was let start."""
    message, answer = request.message, wire.Answer()
    call = ServedRun(card.name, wire.task(message), card.description, kind=SpanKind.SERVER)
    with hops.serving(_headers(request.call_context.state), wire.purpose(message)):
        try:
            passage = await gate.abegin(call)
        except PolicyDenied as denied:
            await queue.enqueue_event(_rejection(request, denied))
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


def _rejection(request: Any, denied: PolicyDenied) -> Any:
    ids = {"task_id": request.task_id, "context_id": request.context_id}
    status = TaskStatus(state=TaskState.TASK_STATE_REJECTED, message=new_text_message(str(denied), **ids))
    if request.current_task:
        return TaskStatusUpdateEvent(status=status, **ids)
    return Task(id=request.task_id, context_id=request.context_id, status=status)
