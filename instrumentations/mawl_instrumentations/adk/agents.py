"""Runs, agents, and the transfers between them."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from dataclasses import dataclass, field
from functools import partial
from typing import Any, ClassVar

from google.adk.agents import BaseAgent
from google.adk.code_executors import BuiltInCodeExecutor
from google.adk.events import Event
from google.adk.sessions import InMemorySessionService
from opentelemetry.trace import Span

from mawl import gate, semconv
from mawl.gate import Position, messages, native
from mawl.patching import Patcher, Proceed
from mawl_instrumentations.adk import LAYER, SCOPE
from mawl_instrumentations.conversations import is_in_memory, memory_engine

Events = AsyncGenerator[Event, None]


@dataclass(kw_only=True, eq=False)
class Run(gate.AgentCall):
    span: Span | None = None
    context_id: int | None = None  # ADK makes a context for each run of an agent
    around: Position = field(default_factory=Position)
    transfers: set[str] = field(default_factory=set)  # the targets that the gate has been told of

    layer: ClassVar[str] = LAYER

    def read(self, result: Event | None) -> gate.Outcome:
        if result is None:
            return gate.Outcome()
        output = _output(result)
        answer = words(result.content) if output is None else output
        return gate.Outcome(answer, result.error_code, paused=bool(result.long_running_tool_ids))

    def own_span(self) -> Span | None:
        return self.span


class LastWord(gate.Collector):
    def __init__(self) -> None:
        self._event: Event | None = None

    def add(self, item: Event) -> None:
        said = item.content or item.error_code or _output(item) is not None
        if said and not item.partial:
            self._event = item

    def result(self) -> Event | None:
        return self._event


def running() -> Run | None:
    """The agent whose own code this is."""
    call = gate.current_call()
    return call if isinstance(call, Run) else None


def _output(event: Event) -> object:
    return event.output if "output" in event.model_fields_set else None  # a field since 2.0


def words(content: Any) -> str | None:
    parts = messages.listed(messages.field(content, "parts"))
    return "".join(part.text for part in parts if part.text and not part.thought) or None


async def gated(call: Run, proceed: Callable[[], Events]) -> Events:
    # Outside a workflow's scheduler, ADK runs a transfer's target inside the agent that it takes over from.
    outer = running()
    if outer and call.name in outer.transfers:
        call.around = outer.around
    with call.around.active():
        passage = await gate.abegin(call)
    last = LastWord()
    async with aclosing(gate.astream(call, proceed, last, passage)) as events:
        async for event in events:
            target = event.actions.transfer_to_agent if event.author == call.name else None
            if target:
                _announce(call, passage, target)
            try:
                yield event
            except GeneratorExit:
                if target:
                    passage.finish(last.result())  # this is how the scheduler ends an agent's turn
                raise


def _announce(call: Run, passage: gate.Passage, target: str) -> None:
    """A callback can ask for a transfer too. With no tool call to refuse, the target's start is decided."""
    with passage.active():
        run = running() or call
        if target not in run.transfers:
            run.transfers.add(target)
            gate.hand_off(target)


def _agent(proceed: Proceed, self: Any, ctx: Any) -> Events:
    def watched() -> Events:
        _warn_of_unseen(self)
        return proceed()  # type: ignore[no-any-return]

    if (outer := running()) and (outer.name, outer.context_id) == (self.name, id(ctx)):
        return watched()  # the app's replacement for this method has called it
    span = native.current(SCOPE, semconv.INVOKE_AGENT)
    return gated(Run(self.name, words(ctx.user_content), span=span, context_id=id(ctx)), watched)


def _before_agent(patch: Patcher, method: str, proceed: Proceed, self: Any) -> Any:
    patch.intercept_replaced(self, BaseAgent, method, _agent)
    return proceed()


def _warn_of_unseen(agent: Any) -> None:
    executor = getattr(agent, "code_executor", None)
    if executor and not isinstance(executor, BuiltInCodeExecutor):  # that one shows in the model's request
        gate.unseen(f"the code that ADK's {type(executor).__name__} runs", tools=["code_execution"])
    if any(kind.__name__ == "ManagedAgent" for kind in type(agent).__mro__):
        gate.unseen(f"what the managed agent {agent.name} does at its provider")


def _invocation(
    proceed: Proceed, self: Any, user_id: Any, session_id: Any, invocation_id: Any, new_message: Any
) -> Events:
    answers = (part.function_response for part in messages.listed(messages.field(new_message, "parts")))
    resumed, owner = bool(invocation_id) or any(answers), _owner(self.session_service)
    session = gate.Conversation(LAYER, str(session_id).strip(), (self.app_name, str(user_id)), owner, resumed)
    call = gate.WorkflowCall(self.app_name, traced=False, conversation=session)  # ADK has its own span
    call.passed = lambda: {"state_delta": proceed.kwargs.get("state_delta")}
    return gate.astream(call, proceed, LastWord())


def _live(proceed: Proceed, self: Any, user_id: Any, session_id: Any, session: Any = None) -> Events:
    gate.unseen("the model's side of an ADK live session")
    ids = (session.user_id, session.id) if session else (user_id, session_id)
    return _invocation(proceed, self, *ids, invocation_id=None, new_message=None)


def _owner(service: Any) -> object:
    """What holds a service's sessions, if that is in memory."""
    service = getattr(service, "_delegate", service)  # behind a `BufferedSessionService`
    if isinstance(service, InMemorySessionService) or is_in_memory(getattr(service, "_db_path", None)):
        return service
    return memory_engine(getattr(service, "db_engine", None))


def install(patch: Patcher) -> None:
    patch.intercept("google.adk.runners:Runner.run_async", _invocation)
    patch.intercept("google.adk.runners:Runner.run_live", _live)
    for entry, method in ("run_async", "_run_async_impl"), ("run_live", "_run_live_impl"):
        patch.intercept(f"google.adk.agents:BaseAgent.{entry}", partial(_before_agent, patch, method))
        patch.intercept_overrides(BaseAgent, method, _agent)
