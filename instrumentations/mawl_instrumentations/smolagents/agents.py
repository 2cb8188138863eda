"""Agent runs. A managed agent starts inside its manager, which is all that a delegation needs."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterator
from contextvars import ContextVar
from typing import Any

import smolagents

from mawl import gate
from mawl.gate import contextmanager, continued, denial_in
from mawl.patching import Patcher
from mawl_instrumentations.smolagents import models, tools

# The managed agent that is about to run, and its task in its manager's own words.
_asked: ContextVar[tuple[object, object]] = ContextVar("mawl.smolagents.asked", default=(None, None))


class Run(gate.AgentCall):
    layer = "smolagents"

    def read(self, result: Any) -> gate.Outcome:
        is_report = isinstance(result, smolagents.RunResult | smolagents.FinalAnswerStep)
        return gate.Outcome(tools.plain(result.output if is_report else result))


class FinalStep(gate.Collector):
    step: object = None

    def add(self, item: Any) -> None:
        if isinstance(item, smolagents.FinalAnswerStep):
            self.step = item

    def result(self) -> Any:
        return self.step


def _ask(wrapped: Callable[..., Any], agent: Any, args: Any, kwargs: Any) -> Any:
    token = _asked.set((agent, args[0] if args else kwargs.get("task")))
    try:
        return wrapped(*args, **kwargs)
    finally:
        _asked.reset(token)


def _run(wrapped: Callable[..., Any], agent: Any, args: Any, kwargs: Any) -> Any:
    given = dict(zip(("task", "stream", "reset", "images", "additional_args"), args, strict=False)) | kwargs
    asked, words = _asked.get()
    task = words if asked is agent else given.get("task")
    if extra := given.get("additional_args"):
        task = {"input": task, "additional_args": extra}
    call = Run(agent.name or type(agent).__name__, task)

    def proceed() -> Any:
        _warn_of_unseen(agent)
        with _refusal_unwrapped():
            return wrapped(*args, **kwargs)

    if not given.get("stream"):
        return gate.run(call, proceed)
    passage = gate.begin(call)  # now, since `run` stores the task and its arguments before the first step
    try:
        with passage.active():
            steps = proceed()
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
    if not isinstance(agent.model, smolagents.Model):
        gate.unseen(f"the model {type(agent.model).__name__}, which is no smolagents.Model")
    if not isinstance(agent, smolagents.CodeAgent):
        return
    if not isinstance(agent.python_executor, smolagents.LocalPythonExecutor):
        gate.unseen(f"the code and tools that smolagents runs in {type(agent.python_executor).__name__}")
    elif agent.additional_authorized_imports:
        gate.unseen("what a CodeAgent's code does with its additional_authorized_imports")


def install(patch: Patcher) -> None:
    patch.wrap("smolagents.agents:MultiStepAgent.run", _run)
    patch.wrap("smolagents.agents:MultiStepAgent.__call__", _ask)
    tools.install(patch)
    models.install(patch)
