"""Crews and Flows, which hold agents together."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from crewai.flow.async_feedback import HumanFeedbackPending

from mawl import gate
from mawl.patching import Patcher
from mawl_instrumentations.crewai import agents, models, tools


class Workflow(gate.WorkflowCall):
    layer = "crewai"

    def read(self, result: Any) -> gate.Outcome:
        return gate.Outcome(paused=isinstance(result, HumanFeedbackPending))


def _workflow(holder: Any) -> Workflow | None:
    # Streaming comes back in with `stream` off, to do the work. And an agent's own loop is a Flow.
    if holder.stream or getattr(holder, "is_crewai_internal", False):
        return None
    return Workflow(holder.name or type(holder).__name__)


def _kickoff(wrapped: Callable[..., Any], holder: Any, args: Any, kwargs: Any) -> Any:
    call = _workflow(holder)
    return gate.run(call, lambda: wrapped(*args, **kwargs)) if call else wrapped(*args, **kwargs)


async def _akickoff(wrapped: Callable[..., Any], holder: Any, args: Any, kwargs: Any) -> Any:
    call = _workflow(holder)
    return await (gate.arun(call, lambda: wrapped(*args, **kwargs)) if call else wrapped(*args, **kwargs))


async def _resume(wrapped: Callable[..., Any], flow: Any, args: Any, kwargs: Any) -> Any:
    return await gate.arun(Workflow(flow.name or type(flow).__name__), lambda: wrapped(*args, **kwargs))


def install(patch: Patcher) -> None:
    gate.steering[HumanFeedbackPending] = "interrupted"
    patch.wrap("crewai.crew:Crew.kickoff", _kickoff)
    patch.wrap("crewai.crew:Crew.akickoff", _akickoff)
    patch.wrap("crewai.flow.runtime:Flow.kickoff_async", _akickoff)
    patch.wrap("crewai.flow.runtime:Flow.resume_async", _resume)
    agents.install(patch)
    tools.install(patch)
    models.install(patch)
