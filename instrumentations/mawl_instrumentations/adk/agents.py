"""Runs, agents, and the transfers between them."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from dataclasses import dataclass, field
from functools import partial
from typing import Any, ClassVar

from google.adk.agents._managed_agent import ManagedAgent
from google.adk.code_executors import BuiltInCodeExecutor
from google.adk.events import Event
from google.adk.workflow._errors import NodeInterruptedError
from opentelemetry.trace import Span

from mawl import gate, semconv
from mawl.gate import Position, messages, native
from mawl.patching import Patcher
from mawl_instrumentations.adk import LAYER, SCOPE

Events = AsyncGenerator[Event, None]


@dataclass(kw_only=True, eq=False)
class Run(gate.AgentCall):
    span: Span | None = None
    around: Position = field(default_factory=Position)
    transfers: set[str] = field(default_factory=set)  # the targets that the gate has been told of

    layer: ClassVar[str] = LAYER

    def read(self, result: Event | None) -> gate.Outcome:
        if result is None:
            return gate.Outcome()
        answer = result.output if result.output is not None else _words(result.content)
        return gate.Outcome(answer, result.error_code, paused=bool(result.long_running_tool_ids))

    def own_span(self) -> Span | None:
        return self.span


class Turns(Run):
    """ADK starts an agent afresh after each task that it gives out. Its budget and ceiling must not."""

    layer = f"{LAYER}.turns"


class LastWord(gate.Collector):
    def __init__(self) -> None:
        self._event: Event | None = None

    def add(self, item: Event) -> None:
        said = item.content or item.error_code or item.output is not None
        if said and not item.partial:
            self._event = item

    def result(self) -> Event | None:
        return self._event


def running() -> Run | None:
    """The agent whose own code this is."""
    call = gate.current_call()
    return call if isinstance(call, Run) else None


def _words(content: Any) -> str | None:
    parts = messages.listed(messages.field(content, "parts"))
    return "".join(part.text for part in parts if part.text and not part.thought) or None


async def _gated(call: Run, proceed: Callable[[], Events]) -> Events:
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


def _lifecycle(wrapped: Callable[..., Events], agent: Any, args: Any, kwargs: Any) -> Events:
    parent_context, body = args

    def watched(context: Any) -> Events:
        _warn_of_unseen(agent)
        return body(context)  # type: ignore[no-any-return]

    def inside_span(context: Any) -> Events:
        span = native.current(SCOPE, semconv.INVOKE_AGENT)
        return _gated(Run(agent.name, _words(context.user_content), span=span), partial(watched, context))

    return wrapped(parent_context, inside_span, **kwargs)


def _warn_of_unseen(agent: Any) -> None:
    executor = getattr(agent, "code_executor", None)
    if executor and not isinstance(executor, BuiltInCodeExecutor):  # that one shows in the model's request
        gate.unseen(f"the code that ADK's {type(executor).__name__} runs")
    if isinstance(agent, ManagedAgent):
        gate.unseen(f"what the managed agent {agent.name} does at its provider")


def _node(wrapped: Callable[..., Events], agent: Any, args: Any, kwargs: Any) -> Events:
    if not any(getattr(member, "mode", None) == "task" for member in agent.sub_agents):
        return wrapped(*args, **kwargs)
    given = kwargs["node_input"]
    return _gated(Turns(agent.name, _words(given) or given), lambda: wrapped(*args, **kwargs))


def _invocation(wrapped: Callable[..., Events], runner: Any, args: Any, kwargs: Any) -> Events:
    call = gate.WorkflowCall(runner.app_name, traced=False)  # ADK has its invoke_workflow span
    return gate.astream(call, lambda: wrapped(*args, **kwargs), LastWord())


def _live(wrapped: Callable[..., Events], runner: Any, args: Any, kwargs: Any) -> Events:
    gate.unseen("the model's side of an ADK live session")
    return _invocation(wrapped, runner, args, kwargs)


def install(patch: Patcher) -> None:
    gate.steering[NodeInterruptedError] = "interrupted"
    patch.wrap("google.adk.runners:Runner.run_async", _invocation)
    patch.wrap("google.adk.runners:Runner.run_live", _live)
    patch.wrap("google.adk.agents.llm_agent:LlmAgent._run_impl", _node)
    patch.wrap("google.adk.agents.base_agent:BaseAgent._run_with_lifecycle", _lifecycle)
