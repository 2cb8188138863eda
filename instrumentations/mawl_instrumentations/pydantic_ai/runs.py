"""Agent runs, and the capability through which they and their model calls enter the gate."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from opentelemetry import trace
from pydantic_ai import DeferredToolRequests, ModelResponse, RunContext, UserPromptPart, exceptions
from pydantic_ai.capabilities import AbstractCapability

from mawl import gate, semconv
from mawl.patching import Patcher, Proceed
from mawl_instrumentations.pydantic_ai import LAYER, models, sync_streams, tools
from mawl_instrumentations.pydantic_ai.spans import native_span

# The context whose hook the outermost `CombinedCapability` is running. Those nested in it get the same one.
_dispatched: ContextVar[object] = ContextVar("mawl.pydantic_ai.dispatched", default=None)


class Run(gate.AgentCall):
    layer = LAYER

    def read(self, result: Any) -> gate.Outcome:
        return gate.Outcome(result.output, paused=isinstance(result.output, DeferredToolRequests))

    def dump(self, result: Any) -> object:
        return result.output

    def own_span(self) -> trace.Span | None:
        return native_span(semconv.INVOKE_AGENT)


@dataclass
class Gated(AbstractCapability[Any]):
    def get_ordering(self) -> Any:
        from pydantic_ai.capabilities import CapabilityOrdering  # the oldest releases have no ordering

        return CapabilityOrdering(position="innermost")

    async def wrap_run(self, ctx: RunContext[Any], *, handler: Any) -> Any:
        call = Run((ctx.agent and ctx.agent.name) or "agent", _task(ctx), conversation=_conversation(ctx))
        call.human = ctx.messages if ctx.prompt is None else None
        call.passed = lambda: {"deps": ctx.deps}
        return await gate.arun(call, lambda: sync_streams.noting(handler))

    async def wrap_model_request(self, ctx: RunContext[Any], *, request_context: Any, handler: Any) -> Any:
        return await models.request(ctx, request_context, handler)


def _task(ctx: RunContext[Any]) -> object:
    """A hand-off brings no prompt, only the conversation, so its task is what the user last said."""
    said = (part.content for item in ctx.messages for part in item.parts if isinstance(part, UserPromptPart))
    return ctx.prompt if ctx.prompt is not None else [None, *said][-1]


def _conversation(ctx: RunContext[Any]) -> gate.Conversation:
    """A release that has no `conversation_id` stamps each message with the id of its run."""
    first_run = next((message.run_id for message in ctx.messages if message.run_id), ctx.run_id)
    name = getattr(ctx, "conversation_id", None) or first_run
    return gate.Conversation(LAYER, str(name), resumed=_has_unanswered_calls(ctx.messages))


def _has_unanswered_calls(history: list[Any]) -> bool:
    answered: set[object] = set()
    for message in reversed(history):
        if isinstance(message, ModelResponse):
            return any(call.tool_call_id not in answered for call in message.tool_calls)
        answered.update(getattr(part, "tool_call_id", None) for part in message.parts)
    return False


def _iter(proceed: Proceed, capabilities: Any) -> Any:
    return proceed(capabilities=[*(capabilities or ()), Gated()])


async def _combined_run(proceed: Proceed, ctx: RunContext[Any], handler: Any) -> Any:
    return await _innermost(proceed, ctx, lambda: Gated().wrap_run(ctx, handler=handler))


async def _combined_request(proceed: Proceed, ctx: RunContext[Any], handler: Any) -> Any:
    return await _innermost(proceed, ctx, lambda sent: models.request(ctx, sent, handler))


async def _innermost(proceed: Proceed, ctx: RunContext[Any], gated: Callable[..., Awaitable[Any]]) -> Any:
    if _dispatched.get() is ctx:
        return await proceed()
    token = _dispatched.set(ctx)
    try:
        return await proceed(handler=gated)
    finally:
        _dispatched.reset(token)


def install(patch: Patcher) -> None:
    gate.steering.update(
        {
            exceptions.ApprovalRequired: "interrupted",
            exceptions.CallDeferred: "interrupted",
            exceptions.SkipModelRequest: "ok",
            exceptions.SkipToolExecution: "ok",
        }
    )
    if patch.since("1.86"):
        patch.intercept("pydantic_ai.agent:Agent.iter", _iter)
    else:
        patch.intercept("pydantic_ai.capabilities:CombinedCapability.wrap_run", _combined_run)
        patch.intercept("pydantic_ai.capabilities:CombinedCapability.wrap_model_request", _combined_request)
    if not patch.since("2.5"):
        patch.intercept("pydantic_ai.agent:AbstractAgent.run_stream_sync", sync_streams.run)
    models.install(patch)
    tools.install(patch)
