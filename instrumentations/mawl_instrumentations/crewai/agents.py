"""Agent runs."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, ClassVar

from crewai import Agent, Task
from crewai.agents.agent_builder.base_agent import BaseAgent
from crewai.lite_agent_output import LiteAgentOutput
from crewai.utilities.agent_utils import is_inside_event_loop
from pydantic import BaseModel

from mawl import gate
from mawl.gate import runtime
from mawl.gate.action import denial_in
from mawl.gate.messages import field
from mawl.patching import Patcher

# The latest run, and the gate's action for it, which is a decorator's if that saw the agent first.
_running: ContextVar[tuple[object, object]] = ContextVar("mawl.crewai.running", default=(None, None))


@dataclass(kw_only=True, eq=False)
class Run(gate.AgentCall):
    agent: Any

    layer: ClassVar[str] = "crewai"

    def read(self, result: Any) -> gate.Outcome:
        return gate.Outcome(result.raw if isinstance(result, LiteAgentOutput) else result)


def name_of(agent: Any) -> str:
    """The role as it was written: a kickoff's inputs must not choose which rules apply."""
    return " ".join((field(agent, "_original_role") or agent.role).split())


def innermost() -> Any:
    """The call that the current code is directly inside."""
    action, (run, its_action) = runtime.current.get(), _running.get()
    if action is None or action.ended:
        return None
    return run if action is its_action else action.call


@contextmanager
def _inside(run: Run) -> Iterator[None]:
    token = _running.set((run, runtime.current.get()))
    try:
        yield
    finally:
        _running.reset(token)


def _starting(agent: Any, args: Any, kwargs: Any) -> Run | None:
    """None if the run has started: CrewAI comes back in to retry, and from one entry point to another."""
    name, around = name_of(agent), innermost()
    if isinstance(around, Run) and around.name == name:
        return None
    if field(agent, "a2a"):
        gate.unseen(f"what {name} hands to remote agents through CrewAI's a2a setting")
    if not isinstance(agent, Agent) and isinstance(agent, BaseAgent):
        gate.unseen(f"the tools of {type(agent).__name__}, unless its own framework's adapter sees them")
    task = args[0] if args else kwargs.get("task") or kwargs.get("messages")
    if isinstance(task, Task):
        context = args[1] if args[1:] else kwargs.get("context")
        task = f"{task.description}\n\n{context}" if context else task.description
    elif isinstance(task, BaseModel):  # an executor, which comes with its inputs
        task = field(args[1], "input")
    return Run(name, task, agent=agent)


def _run(wrapped: Callable[..., Any], agent: Any, args: Any, kwargs: Any) -> Any:
    call = _starting(agent, args, kwargs)
    if call is None:
        return wrapped(*args, **kwargs)

    def proceed() -> Any:
        with _inside(call):
            return wrapped(*args, **kwargs)

    return gate.run(call, proceed)


async def _arun(wrapped: Callable[..., Any], agent: Any, args: Any, kwargs: Any) -> Any:
    call = _starting(agent, args, kwargs)
    if call is None:
        return await wrapped(*args, **kwargs)

    async def proceed() -> Any:
        with _inside(call):
            return await wrapped(*args, **kwargs)

    return await gate.arun(call, proceed)


def _kickoff(wrapped: Callable[..., Any], agent: Any, args: Any, kwargs: Any) -> Any:
    """Inside an event loop it only returns `kickoff_async`, which is decided when it is awaited."""
    return wrapped(*args, **kwargs) if is_inside_event_loop() else _run(wrapped, agent, args, kwargs)


def _before_retry(wrapped: Callable[..., Any], _: Any, args: Any, kwargs: Any) -> Any:
    if denied := denial_in(args[0]):
        raise denied
    return wrapped(*args, **kwargs)


def install(patch: Patcher) -> None:
    patch.wrap_overrides(BaseAgent, "execute_task", _run)
    patch.wrap_overrides(BaseAgent, "aexecute_task", _arun)
    patch.wrap("crewai.agent.core:Agent.kickoff", _kickoff)
    patch.wrap("crewai.agent.core:Agent.kickoff_async", _arun)
    patch.wrap("crewai.lite_agent:LiteAgent.kickoff", _run)
    patch.wrap("crewai.agent.core:Agent._check_execution_error", _before_retry)
    # An agent with `a2a` holds its own, unwrapped copies of the entry points. They all lead here.
    patch.wrap("crewai.agent.core:Agent._execute_task", _run)
    patch.wrap("crewai.agent.core:Agent._aexecute_task", _arun)
    patch.wrap("crewai.agent.core:Agent._execute_and_build_output", _run)
    patch.wrap("crewai.agent.core:Agent._execute_and_build_output_async", _arun)
