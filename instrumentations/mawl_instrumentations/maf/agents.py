"""Agents, and the workflows that hold them."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from functools import partial
from typing import Any

from agent_framework import RawAgent
from opentelemetry.trace import Span

from mawl import gate, semconv
from mawl.gate import native
from mawl.gate.messages import field, listed
from mawl.patching import Patcher
from mawl_instrumentations.maf import LAYER, SCOPE
from mawl_instrumentations.maf.responses import Relay, whole


class Run(gate.AgentCall):
    layer = LAYER

    def read(self, result: Any) -> gate.Outcome:
        response = whole(result)
        said = response.messages[-1].text if response.messages else None
        return gate.Outcome(said or None, paused=bool(response.user_input_requests))

    def own_span(self) -> Span | None:
        return native.current(SCOPE, semconv.INVOKE_AGENT)


class Ignored(gate.Collector):
    def add(self, item: Any) -> None:
        pass


def name_of(agent: Any) -> str:
    """An agent's id is random unless the app gives one, so no policy could name it."""
    return agent.name or "agent"


def _task(given: Any) -> str | None:
    words = (item if isinstance(item, str) else field(item, "text") for item in listed(given) or [given])
    return "\n".join(filter(None, words)) or None


def _gated(agent: Any, given: Any, streamed: bool, proceed: Callable[[], Any]) -> Any:
    call = Run(name_of(agent), _task(given))
    return Relay(proceed).stream(call) if streamed else gate.arun(call, proceed)


def _run(wrapped: Callable[..., Any], agent: Any, args: Any, kwargs: Any) -> Any:
    # `run` claims its place in the session at once, so it is called at once. Its work waits to be awaited.
    work = wrapped(*args, **kwargs)

    def proceed() -> Any:
        unstarted.detach()
        return work

    # Python would warn that the work of a refused agent was never awaited.
    unstarted = weakref.finalize(proceed, getattr(work, "_stream_source", work).close)
    return _gated(agent, args[0] if args else kwargs.get("messages"), kwargs.get("stream", False), proceed)


def _trace(wrapped: Callable[..., Any], agent: Any, args: Any, kwargs: Any) -> Any:
    if isinstance(agent, RawAgent):
        return wrapped(*args, **kwargs)

    def elsewhere() -> Any:
        gate.unseen(f"what {type(agent).__name__} does outside Agent Framework's own tool loop")
        return kwargs["execute"]()

    execute = partial(_gated, agent, kwargs["messages"], kwargs["stream"], elsewhere)
    return wrapped(*args, **{**kwargs, "execute": execute})


def _workflow(wrapped: Callable[..., Any], workflow: Any, args: Any, kwargs: Any) -> Any:
    call = gate.WorkflowCall(workflow.name or "workflow", traced=False)  # it has its workflow.run span
    return gate.astream(call, lambda: wrapped(*args, **kwargs), Ignored())


def install(patch: Patcher) -> None:
    patch.wrap("agent_framework._agents:RawAgent.run", _run)
    patch.wrap("agent_framework.observability:AgentTelemetryLayer._trace_agent_invocation", _trace)
    patch.wrap("agent_framework._workflows._workflow:Workflow._run_workflow_with_tracing", _workflow)
