"""For frameworks whose own routing, and not only a tool call, passes control from one agent to the next."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import TYPE_CHECKING, TypeVar

from opentelemetry import context

from mawl.gate import runtime
from mawl.gate.calls import Call
from mawl.gate.passage import Passage
from mawl.gate.runtime import Tokens
from mawl.gate.tasks import Task

if TYPE_CHECKING:
    from collections.abc import Callable

    from mawl.policy.referee import Referee

C = TypeVar("C", bound=Call)


class Position(Passage):
    """Where in a run the code stands now. `active()` goes back there, from any thread or task."""

    __slots__ = ("_spans", "action")

    def __init__(self) -> None:
        self.action = runtime.current.get()
        self._spans = context.get_current()

    def activate(self) -> Tokens:
        return runtime.current.set(self.action), context.attach(self._spans)

    @property
    def is_current(self) -> bool:
        return runtime.current.get() is self.action

    @property
    def task(self) -> Task:
        return self.action.task if self.action else Task.outermost()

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
    action = runtime.current.get()
    return action.call if action and not action.ended else None


def current_layers(kind: type[C]) -> list[C]:
    """That call as each layer of one kind has described it, outermost first."""
    action = runtime.current.get()
    return [call for call in action.layers.values() if isinstance(call, kind)] if action else []


def enforcing() -> bool:
    setup = runtime.setup
    return bool(setup and setup.referee and setup.referee.enforcing)


def policy_names(agent: str) -> bool:
    """Whether a policy speaks of this name as an agent's. A bare `*` speaks of none in particular."""
    setup = runtime.setup
    return bool(setup and setup.referee and _agent_names(setup.referee)(agent))


@lru_cache(1)
def _agent_names(referee: Referee) -> Callable[[str], bool]:
    from mawl.policy.globs import matcher

    mentions: list[str | Sequence[str] | None] = []
    for policy in (engine.policy for engine in referee.engines):
        mentions += policy.agents
        mentions += (spec.delegates_to for spec in policy.agents.values())
        mentions += (spec.delegates_to for spec in policy.tools.values())
        mentions += (names for rule in policy.rules for names in (rule.agent, rule.delegate))
    patterns = (name for names in mentions for name in ([names] if isinstance(names, str) else names or ()))
    return matcher(pattern for pattern in patterns if pattern.strip("*"))
