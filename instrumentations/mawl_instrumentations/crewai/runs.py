"""Crews and Flows, which hold agents together."""

from __future__ import annotations

from typing import Any

from crewai import Crew

from mawl import gate
from mawl.gate import field
from mawl.patching import Patcher, Proceed
from mawl_instrumentations.crewai import agents, models, refusals, tools, validation
from mawl_instrumentations.crewai.releases import HumanFeedbackPending

# An agent's own loop, and memory's, are Flows too. Only recent releases mark them as internal.
_INTERNAL = ("crewai.experimental.agent_executor", "crewai.experimental.crew_agent_executor", "crewai.memory")


class Workflow(gate.WorkflowCall):
    layer = "crewai"
    flow: object = None

    def read(self, result: Any) -> gate.Outcome:
        return gate.Outcome(paused=isinstance(result, HumanFeedbackPending))


def _workflow(holder: Any, given: object) -> Workflow:
    name = field(holder, "name") or ("crew" if type(holder) is Crew else type(holder).__name__)
    call = Workflow(name, human=given)
    call.flow = None if isinstance(holder, Crew) else holder
    return call


def _crew(crew: Any, inputs: Any) -> Workflow:
    """A task's description may still have the last kickoff's inputs in it."""
    tasks = [field(task, "_original_description") or task.description for task in crew.tasks]
    call = _workflow(crew, [inputs, tasks])
    call.passed = lambda: {"input": inputs}
    return call


def _is_workflow(holder: Any) -> bool:
    """A streamed one comes back in with `stream` off, to do the work."""
    if field(holder, "stream") is True or field(holder, "is_crewai_internal"):
        return False
    return not any(kind.__module__.startswith(_INTERNAL) for kind in type(holder).__mro__)


def _kickoff(proceed: Proceed, self: Any, inputs: Any) -> Any:
    return gate.run(_crew(self, inputs), proceed) if _is_workflow(self) else proceed()


async def _akickoff(proceed: Proceed, self: Any, inputs: Any) -> Any:
    return await (gate.arun(_crew(self, inputs), proceed) if _is_workflow(self) else proceed())


async def _flow(proceed: Proceed, self: Any, inputs: Any) -> Any:
    """A flow is a conversation if it is persisted, or if the app gives it the id of its state."""
    if not _is_workflow(self):
        return await proceed()
    call, name = _workflow(self, inputs), field(inputs, "id")
    call.passed = lambda: {"input": inputs}
    if field(self, "persistence") is not None or field(self, "_persistence") is not None:
        call.conversation = gate.Conversation(Workflow.layer, str(name or self.flow_id))
    elif name:
        call.conversation = gate.Conversation(Workflow.layer, str(name), owner=self)
    return await gate.arun(call, proceed)


async def _resume(proceed: Proceed, self: Any, feedback: Any) -> Any:
    call = _workflow(self, feedback or "")
    call.conversation = gate.Conversation(Workflow.layer, self.flow_id, resumed=True)
    return await gate.arun(call, proceed)


def install(patch: Patcher) -> None:
    flow = patch.first("crewai.flow.runtime:Flow", "crewai.flow.flow:Flow")
    patch.intercept("crewai:Crew.kickoff", _kickoff)
    patch.intercept(f"{flow}.kickoff_async", _flow)
    if patch.since("1.7"):
        patch.intercept("crewai:Crew.akickoff", _akickoff)
    if patch.since("1.8"):
        patch.intercept(f"{flow}.resume_async", _resume)
        gate.steering[HumanFeedbackPending] = "interrupted"
    for part in agents, models, tools, validation, refusals:
        part.install(patch)
