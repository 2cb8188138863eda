"""Agents, and the swarms and graphs that hold them."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from typing import Any

from opentelemetry.trace import Span
from strands.agent import AgentResult
from strands.types._events import EventLoopStopEvent
from strands.types.exceptions import EventLoopException

from mawl import gate, semconv
from mawl.gate import PolicyDenied, native
from mawl.patching import Patcher
from mawl_instrumentations.strands import LAYER, SCOPE

Events = AsyncGenerator[Any, None]


class Run(gate.AgentCall):
    layer = LAYER

    def read(self, result: AgentResult | None) -> gate.Outcome:
        if result is None or result.stop_reason in ("interrupt", "checkpoint"):
            return gate.Outcome(paused=result is not None)
        return gate.Outcome(result.structured_output or _words([result.message]))

    def own_span(self) -> Span | None:
        return native.current(SCOPE, semconv.INVOKE_AGENT)


class Stop(gate.Collector):
    def __init__(self) -> None:
        self._result: AgentResult | None = None

    def add(self, item: Any) -> None:
        if isinstance(item, EventLoopStopEvent):
            self._result = AgentResult(*item["stop"])

    def result(self) -> AgentResult | None:
        return self._result


def _words(conversation: Any) -> str | None:
    blocks = (block for message in conversation for block in message["content"])
    return "\n".join(block["text"] for block in blocks if "text" in block) or None


def _run(wrapped: Callable[..., Events], agent: Any, args: Any, kwargs: Any) -> Events:
    async def loop() -> Events:
        try:
            async with aclosing(wrapped(*args, **kwargs)) as events:
                async for event in events:
                    yield event
        except EventLoopException as error:
            if isinstance(error.original_exception, PolicyDenied):
                raise error.original_exception from None
            raise

    return gate.astream(Run(agent.name, _words(args[0])), loop, Stop())


def _orchestrate(wrapped: Callable[..., Events], team: Any, args: Any, kwargs: Any) -> Events:
    call = gate.WorkflowCall(team.id, traced=False)  # Strands has its invoke_swarm or invoke_graph span
    return gate.astream(call, lambda: wrapped(*args, **kwargs), Stop())


def install(patch: Patcher) -> None:
    patch.wrap("strands.agent.agent:Agent._run_loop", _run)
    patch.wrap("strands.multiagent.swarm:Swarm.stream_async", _orchestrate)
    patch.wrap("strands.multiagent.graph:Graph.stream_async", _orchestrate)
