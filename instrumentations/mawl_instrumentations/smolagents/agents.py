"""Agent runs. A managed agent starts inside its manager, which is all that a delegation needs."""

from __future__ import annotations

from collections.abc import Generator, Iterator
from contextvars import ContextVar
from functools import partial
from typing import Any

import smolagents

from mawl import gate
from mawl.gate import contextmanager, continued, denial_in
from mawl.patching import Patcher, Proceed
from mawl_instrumentations.conversations import held_by
from mawl_instrumentations.smolagents import models, tools

# The managed agent that is about to run, and its task in its manager's own words.
_asked: ContextVar[tuple[object, object]] = ContextVar("mawl.smolagents.asked", default=(None, None))


class Run(gate.AgentCall):
    layer = "smolagents"
    agent: object = None

    def read(self, result: Any) -> gate.Outcome:
        is_report = isinstance(result, smolagents.RunResult | smolagents.FinalAnswerStep)
        return gate.Outcome(tools.plain(result.output if is_report else result))


class FinalStep(gate.Last):
    def add(self, item: Any) -> None:
        if isinstance(item, smolagents.FinalAnswerStep):
            super().add(item)


def _ask(proceed: Proceed, self: Any, task: object) -> Any:
    token = _asked.set((self, task))
    try:
        return proceed()
    finally:
        _asked.reset(token)


def _run(
    patch: Patcher, proceed: Proceed, self: Any, task: object, stream: bool, reset: bool, additional_args: Any
) -> Any:
    asked, words = _asked.get()
    task = words if asked is self else task
    if additional_args:
        task = {"input": task, "additional_args": additional_args}
    conversation = held_by(Run.layer, self.memory, cleared=reset or not self.memory.steps)
    call = Run(self.name or gate.name_of_unnamed(self, type(self).__name__), task, conversation=conversation)
    call.agent = self

    def start() -> Any:
        models.cover(patch, self.model)
        _warn_of_unseen(self)
        with _refusal_unwrapped():
            return proceed()

    if not stream:
        return gate.run(call, start)
    passage = gate.begin(call)  # now, since `run` stores the task and its arguments before the first step
    try:
        with passage.active():
            steps = start()
    except BaseException as error:
        passage.fail(error)
        raise
    return continued(call, passage, _streamed(steps), FinalStep())


def _streamed(steps: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
    with _refusal_unwrapped():
        return (yield from steps)


@contextmanager
def _refusal_unwrapped() -> Iterator[None]:
    """A refused model call raises `PolicyDenied` on every framework."""
    try:
        yield
    except smolagents.AgentGenerationError as error:
        if denied := denial_in(error):
            raise denied from None
        raise


def _warn_of_unseen(agent: Any) -> None:
    if not isinstance(agent, smolagents.CodeAgent):
        return
    if not isinstance(agent.python_executor, smolagents.LocalPythonExecutor):
        gate.unseen(
            f"the code and tools that smolagents runs in {type(agent.python_executor).__name__}",
            tools=agent.tools.keys() - {"final_answer"},
        )
    elif agent.additional_authorized_imports:
        gate.unseen("what a CodeAgent's code does with its additional_authorized_imports")


def install(patch: Patcher) -> None:
    patch.intercept("smolagents.agents:MultiStepAgent.run", partial(_run, patch))
    patch.intercept("smolagents.agents:MultiStepAgent.__call__", _ask)
    gate.watch_agents(patch, "smolagents.agents:MultiStepAgent.__init__", "smolagents")
    tools.install(patch)
    models.install(patch)
