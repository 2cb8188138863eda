"""Agents, and the swarms and graphs that hold them."""

from __future__ import annotations

from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any

from opentelemetry.trace import Span
from strands.agent import Agent, AgentResult
from strands.multiagent.graph import Graph
from strands.types._events import EventLoopStopEvent
from strands.types.exceptions import EventLoopException

from mawl import gate, semconv
from mawl.gate import PolicyDenied, field, listed, native
from mawl.patching import Patcher, Proceed
from mawl_instrumentations.conversations import held_by
from mawl_instrumentations.graph_nodes import stream_node
from mawl_instrumentations.strands import LAYER, SCOPE
from mawl_instrumentations.strands.spans import ended_if_cancelled

Events = AsyncGenerator[Any, None]
_UNNAMED = "Strands Agents"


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


def name_of(agent: Any) -> str:
    return gate.name_of_unnamed(agent, _UNNAMED) if agent.name == _UNNAMED else agent.name


def _run(proceed: Proceed, self: Any, messages: Any, invocation_state: Any) -> Events:
    async def loop() -> Events:
        try:
            async with aclosing(proceed()) as events:
                async for event in events:
                    yield event
        except EventLoopException as error:
            if isinstance(error.original_exception, PolicyDenied):
                raise error.original_exception from None
            raise

    resumed = self._interrupt_state.activated or getattr(self, "_checkpoint", None) is not None
    conversation = _conversation(self, self._session_manager, bool(self.messages), resumed)
    call = Run(name_of(self), _words(messages), conversation=conversation, human=messages)
    state = self._interrupt_state
    call.passed = lambda: _passed(
        state.context.get("responses") if state.activated else None, invocation_state
    )
    return ended_if_cancelled(call, gate.astream(call, loop, Stop()), invocation_state)


def _orchestrate(proceed: Proceed, self: Any, task: Any, invocation_state: Any) -> Events:
    answers = any(field(block, "interruptResponse") for block in listed(task))
    resumed = self._resume_from_session or answers
    # A swarm clears its agents' messages at each call, and a graph leaves them.
    remembers = isinstance(self, Graph) and any(field(n.executor, "messages") for n in self.nodes.values())
    conversation = _conversation(self, self.session_manager, remembers, resumed)
    call = gate.WorkflowCall(self.id, traced=False, conversation=conversation)  # Strands has its own span
    call.human = {"role": "user", "content": task}
    call.passed = lambda: _passed(task if answers else None, invocation_state)
    return gate.astream(call, proceed, Stop())


def _passed(answer: object, invocation_state: object) -> dict[str, object]:
    return {"invocation_state": invocation_state, **({"answer": answer} if answer else {})}


def _node(proceed: Proceed, node: Any) -> Events:
    return stream_node(
        node.node_id, name_of(node.executor) if isinstance(node.executor, Agent) else None, proceed
    )


def _conversation(holder: object, manager: Any, remembers: bool, resumed: bool) -> gate.Conversation:
    if (session := field(manager, "session_id")) is None:
        return held_by(LAYER, holder, cleared=not (remembers or resumed), resumed=resumed)
    storage = field(manager, "_storage")
    while (inner := field(storage, "_storage")) is not None:  # a view of it, under a prefix
        storage = inner
    in_memory = any(kind.__name__ == "InMemoryStorage" for kind in type(storage).__mro__)
    return gate.Conversation(LAYER, session, owner=storage if in_memory else None, resumed=resumed)


def install(patch: Patcher) -> None:
    gate.watch_agents(patch, "strands.agent.agent:Agent.__init__", "strands")
    patch.intercept("strands.agent.agent:Agent._run_loop", _run)
    patch.intercept("strands.multiagent.swarm:Swarm.stream_async", _orchestrate)
    patch.intercept("strands.multiagent.graph:Graph.stream_async", _orchestrate)
    patch.intercept("strands.multiagent.graph:Graph._execute_node", _node)
