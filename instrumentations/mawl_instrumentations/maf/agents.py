"""Agents, and the workflows that hold them."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

from agent_framework import AgentExecutor, RawAgent, observability
from opentelemetry.trace import Span

from mawl import gate, semconv
from mawl.gate import field, listed
from mawl.patching import Patcher, Proceed
from mawl_instrumentations.graph_nodes import run_node
from mawl_instrumentations.maf import LAYER, sessions
from mawl_instrumentations.maf.responses import Relay, whole


@dataclass(kw_only=True, eq=False)
class Run(gate.AgentCall):
    relay: Relay

    layer: ClassVar[str] = LAYER

    def read(self, result: Any) -> gate.Outcome:
        response = whole(result)
        said = response.messages[-1].text if response.messages else None
        return gate.Outcome(said or None, paused=bool(response.user_input_requests))

    def own_span(self) -> Span | None:
        return self.relay.own_span(semconv.INVOKE_AGENT)


class Ignored(gate.Collector):
    def add(self, item: Any) -> None:
        pass


def name_of(agent: Any) -> str:
    """An agent's id is random unless the app gives one, so no policy could name it."""
    return agent.name or gate.name_of_unnamed(agent, "agent")


def _task(given: Any) -> str | None:
    words = (item if isinstance(item, str) else field(item, "text") for item in listed(given) or [given])
    return "\n".join(filter(None, words)) or None


def _gated(agent: Any, given: Any, session: Any, streamed: bool, proceed: Callable[[], Any]) -> Any:
    conversation = sessions.of_agent(agent, session, given)
    call = Run(name_of(agent), _task(given), conversation=conversation, relay=Relay(proceed))
    call.human = (
        _task([item for item in listed(given) or [given] if field(item, "role") in (None, "user")]) or ""
    )
    return call.relay.stream(call) if streamed else gate.arun(call, proceed)


def _run(proceed: Proceed, self: Any, messages: Any, session: Any, stream: bool) -> Any:
    # `run` claims its place in the session at once, so it is called at once. Its work waits to be awaited.
    work = proceed()

    def start() -> Any:
        unstarted.detach()
        return work

    # Python would warn that the work of a refused agent was never awaited.
    unstarted = weakref.finalize(start, getattr(work, "_stream_source", work).close)
    return _gated(self, messages, session, stream, start)


def _trace(
    proceed: Proceed, self: Any, messages: Any, session: Any, stream: bool, execute: Callable[[], Any]
) -> Any:
    if isinstance(self, RawAgent):
        return proceed()

    def elsewhere() -> Any:
        gate.unseen(f"what {type(self).__name__} does outside Agent Framework's own tool loop")
        return execute()

    return proceed(execute=partial(_gated, self, messages, session, stream, elsewhere))


def _workflow(proceed: Proceed, self: Any) -> Any:
    # With the framework's instrumentation on, it has its workflow.run span.
    call = gate.WorkflowCall(self.name or "workflow", traced=not observability.OBSERVABILITY_SETTINGS.ENABLED)
    call.conversation = sessions.of_workflow(self)
    return gate.astream(call, proceed, Ignored())


def _graph(proceed: Proceed, self: Any, responses: Any, checkpoint_id: Any, checkpoint_storage: Any) -> Any:
    storage = checkpoint_storage or self._runner.context._checkpoint_storage
    return sessions.settled(self, proceed, responses, checkpoint_id, storage)


def _function(
    proceed: Proceed, self: Any, responses: Any, checkpoint_id: Any, checkpoint_storage: Any
) -> Any:
    storage = checkpoint_storage or self._checkpoint_storage
    return sessions.settled(self, partial(_workflow, proceed, self), responses, checkpoint_id, storage)


async def _executor(proceed: Proceed, self: Any) -> Any:
    return await run_node(self.id, name_of(self.agent) if isinstance(self, AgentExecutor) else None, proceed)


def install(patch: Patcher) -> None:
    gate.watch_agents(patch, "agent_framework:BaseAgent.__init__", "agent_framework")
    patch.intercept("agent_framework:RawAgent.run", _run)
    patch.intercept("agent_framework.observability:AgentTelemetryLayer._trace_agent_invocation", _trace)
    patch.intercept("agent_framework:Workflow._run_workflow_with_tracing", _workflow)
    patch.intercept("agent_framework:Workflow._run_core", _graph)
    patch.intercept("agent_framework:Executor.execute", _executor)
    patch.intercept("agent_framework:WorkflowCheckpoint.__init__", sessions.mark_checkpoint)
    if patch.since("1.2"):
        patch.intercept("agent_framework:FunctionalWorkflow._run_core", _function)
