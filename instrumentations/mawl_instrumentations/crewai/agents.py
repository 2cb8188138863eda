"""Agent runs."""

from __future__ import annotations

import sys
from dataclasses import dataclass
from typing import Any, ClassVar

from crewai import Agent
from crewai.agents.agent_builder.base_agent import BaseAgent
from crewai.lite_agent import LiteAgentOutput
from opentelemetry import context as otel

from mawl import gate, semconv
from mawl.gate import PolicyDenied, denial_in, field, listed
from mawl.patching import Patcher, Proceed, SeamError
from mawl_instrumentations.crewai import names
from mawl_instrumentations.crewai.releases import is_inside_event_loop

# The latest run, and the gate's action for it, which is a decorator's if that saw the agent first.
# It is in OpenTelemetry's context, which mawl takes along into CrewAI's threads.
_RUNNING = otel.create_key("mawl.crewai.running")


@dataclass(kw_only=True, eq=False)
class Run(gate.AgentCall):
    """A context manager, inside which the agent works."""

    agent: Any
    refused_tool: str | None = None  # until its next step
    earlier_denial: PolicyDenied | None = None  # one that the app was handling when it started this run

    layer: ClassVar[str] = "crewai"

    def read(self, result: Any) -> gate.Outcome:
        return gate.Outcome(result.raw if isinstance(result, LiteAgentOutput) else result)

    def __enter__(self) -> None:
        self.earlier_denial = _denial_behind(sys.exception())
        self._token = otel.attach(otel.set_value(_RUNNING, (self, gate.current_call())))

    def __exit__(self, kind: object, error: BaseException | None, _: object) -> None:
        otel.detach(self._token)
        del self._token
        if _is_wrapper(error):
            self.raise_denial(error)

    def raise_denial(self, error: BaseException | None) -> None:
        if (denied := _denial_behind(error)) and denied is not self.earlier_denial:
            raise denied


def _denial_behind(error: BaseException | None) -> PolicyDenied | None:
    if error is None:
        return None
    return denial_in((error.__context__ or error) if _is_wrapper(error) else error)


def _is_wrapper(error: BaseException | None) -> bool:
    """Under `max_execution_time` CrewAI wraps each error in one of these, in some releases with no cause."""
    return type(error) is RuntimeError and str(error).startswith("Task execution failed")


def innermost() -> Any:
    """The call that the current code is directly inside."""
    call = gate.current_call()
    running: Any = otel.get_value(_RUNNING)
    return running[0] if call and running and running[1] is call else call


def current() -> Run | None:
    return around if isinstance(around := innermost(), Run) else None


def at_work() -> Any:
    """The agent whose run the current code is part of, however deep inside it."""
    running: Any = otel.get_value(_RUNNING)
    return running[0].agent if running else field(innermost(), "agent")


def next_step() -> Any:
    """As `innermost`, for a tool or model call that is starting."""
    if isinstance(around := innermost(), Run):
        around.refused_tool = None
    return around


def _starting(agent: Any, task: object, tools: Any) -> Run | None:
    """None if the run has started: CrewAI comes back in to retry, and from one entry point to another."""
    name, run = names.of_agent(agent), current()
    if run and run.name == name:
        run.raise_denial(sys.exception())  # a retry is made while its error is being handled
        run.agent = agent  # which may be a copy, made for this run
        return None
    if field(agent, "a2a") or field(agent, "original_agent", "a2a"):
        gate.unseen(f"what {name} hands to remote agents through CrewAI's a2a setting")
    if not isinstance(agent, Agent) and isinstance(agent, BaseAgent):
        gate.unseen(f"the tools of {type(agent).__name__}, unless its own framework's adapter sees them")
    offered = [names.of_tool(tool) for tool in listed(tools or field(agent, "tools")) if field(tool, "name")]
    return Run(name, task, attributes={semconv.TOOLS_OFFERED: offered} if offered else None, agent=agent)


def _kickoff(proceed: Proceed, self: Any, messages: Any, tools: Any = None) -> Any:
    run = _starting(self, messages, tools)
    if run is None:
        return proceed()

    def work() -> Any:
        with run:
            return proceed()

    return gate.run(run, work)


async def _akickoff(proceed: Proceed, self: Any, messages: Any, tools: Any = None) -> Any:
    run = _starting(self, messages, tools)
    if run is None:
        return await proceed()

    async def work() -> Any:
        with run:
            return await proceed()

    return await gate.arun(run, work)


def _kickoff_outside_a_loop(proceed: Proceed, self: Any, messages: Any) -> Any:
    """Inside an event loop it only returns `kickoff_async`, which is decided when it is awaited."""
    return proceed() if is_inside_event_loop() else _kickoff(proceed, self, messages)


def _described(task: Any, context: str | None) -> str:
    return f"{task.description}\n\n{context}" if context else str(task.description)


def _execute(proceed: Proceed, self: Any, task: Any, context: str | None = None, tools: Any = None) -> Any:
    return _kickoff(proceed, self, _described(task, context), tools)


async def _aexecute(
    proceed: Proceed, self: Any, task: Any, context: str | None = None, tools: Any = None
) -> Any:
    return await _akickoff(proceed, self, _described(task, context), tools)


def _answer(proceed: Proceed, self: Any, inputs: Any) -> Any:
    return _kickoff(proceed, self, field(inputs, "input"))


async def _aanswer(proceed: Proceed, self: Any, inputs: Any) -> Any:
    return await _akickoff(proceed, self, field(inputs, "input"))


def install(patch: Patcher) -> None:
    if "_original_role" not in BaseAgent.__private_attributes__:
        raise SeamError("crewai:BaseAgent._original_role is missing")
    patch.intercept_overrides(BaseAgent, "execute_task", _execute)
    patch.intercept("crewai.lite_agent:LiteAgent.kickoff", _kickoff)  # and `Agent.kickoff`, before 1.9
    if patch.since("1.7"):
        patch.intercept_overrides(BaseAgent, "aexecute_task", _aexecute)
    if patch.since("1.9"):
        patch.intercept("crewai:Agent.kickoff", _kickoff_outside_a_loop)
        patch.intercept("crewai:Agent.kickoff_async", _akickoff)
    _install_for_a2a(patch)


def _install_for_a2a(patch: Patcher) -> None:
    """An agent with `a2a` holds its own, unwrapped copies of the entry points. No public method is below."""
    if patch.since("1.3"):
        seam = patch.first("crewai:Agent._execute_task", "crewai:Agent._execute_without_timeout")
        patch.intercept(seam, _execute)
    if patch.since("1.7"):
        seam = patch.first("crewai:Agent._aexecute_task", "crewai:Agent._aexecute_without_timeout")
        patch.intercept(seam, _aexecute)
    if patch.since("1.9"):
        patch.intercept("crewai:Agent._execute_and_build_output", _answer)
        patch.intercept("crewai:Agent._execute_and_build_output_async", _aanswer)
