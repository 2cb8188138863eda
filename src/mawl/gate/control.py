"""What an adapter can ask about where its code stands in a run, and about the policy in force."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import TYPE_CHECKING, TypeVar

from opentelemetry import context

from mawl.context.tasks import Task
from mawl.decisions import PolicyDenied
from mawl.gate import interceptors, models, runtime
from mawl.gate.calls import Call
from mawl.gate.current import Tokens, claim, current
from mawl.gate.hosts import hosts
from mawl.gate.nodes import InNode
from mawl.gate.passage import OFF, Passage
from mawl.gate.path import OpenCall

if TYPE_CHECKING:
    from mawl.policy.enforcer import Enforcer

C = TypeVar("C", bound=Call)


class Position(Passage):
    """Where in a run the code stands now. `active()` goes back there, from any thread or task."""

    __slots__ = ("_spans",)

    def __init__(self) -> None:
        self.action, self.timeout = current.get(), None
        self._spans = context.get_current()

    def activate(self) -> Tokens:
        return claim(self.action, self._spans)

    @property
    def is_current(self) -> bool:
        return current.get() is self.action

    @property
    def task(self) -> Task:
        return self.action.task if self.action else Task.outermost()

    @property
    def call(self) -> Call | None:
        """The call that it is directly inside, until that ends."""
        return self.action.call if self.action and not self.action.ended else None

    @property
    def refusal(self) -> PolicyDenied | None:
        """The refusal of something inside that call, which its framework may have swallowed."""
        return self.action.refusal if self.action else None

    @property
    def expected_agents(self) -> list[str]:
        """The agents that this call has asked for, and that have yet to start."""
        return list(self.action.pending) if self.action else []

    @property
    def passage(self) -> Passage:
        """A handle on that call, by which to end it ahead of the code that opened it."""
        return OpenCall(self.action) if self.action else OFF

    def route_to(self, task: Task) -> tuple[str, ...]:
        """The agents through which control went from here to `task`, that one included."""
        return task.actor.authority.chain[len(self.task.actor.authority.chain) :]

    def retrace(self, route: Sequence[str]) -> Task:
        """Stand in for agents that ran before a pause, so that their ceilings and budgets still bind."""
        task = self.task
        for position, name in enumerate(route):
            task = replace(task, actor=task.actor.start(name, handed_off=position > 0), id=None)
        return task


def current_call() -> Call | None:
    """The call that this code is directly inside, for a seam that its framework may enter twice."""
    action = current.get()
    return action.call if action and not action.ended else None


def current_layers(kind: type[C]) -> list[C]:
    """That call as each layer of one kind has described it, outermost first."""
    action = current.get()
    return [call for call in action.layers.values() if isinstance(call, kind)] if action else []


def in_model_call() -> bool:
    """Whether a model call made here would be part of one that has already been brought to the gate."""
    return models.in_progress() is not None or any(host.awaits_model() for host in hosts.get())


def policy_names(agent: str) -> bool:
    """Whether a policy speaks of this name as an agent's. A bare `*` speaks of none in particular."""
    setup = runtime.setup
    return bool(setup and setup.enforcer and _agent_names(setup.enforcer)(agent))


@lru_cache(1)
def _agent_names(enforcer: Enforcer) -> Callable[[str], bool]:
    from mawl.policy.nodes import agent_names

    return agent_names(engine.policy for engine in enforcer.engines)


def in_node(name: str, agent: str | None = None) -> InNode:
    """A block of a graph's node's code. `agent` names the framework's agent, if the node is one."""
    return InNode(name, current.get(), agent)


def recorded_before(version: int) -> bool:
    """Whether a recording of an older format is being replayed, whose agents must come out as they did."""
    return any(found.recorded_before(version) for found in interceptors.installed)


def intercepted() -> bool:
    """Whether a replay, an injected fault or an overlay may want to read or replace a result."""
    return bool(interceptors.installed)
