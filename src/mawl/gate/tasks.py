"""The identity that the gate issues to each agent run. Only the gate and `mawl.scope` ever set it."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, field

from mawl.gate import runtime
from mawl.gate.memory import Memory
from mawl.gate.results import Results
from mawl.policy.state import Actor, Run


def new_id() -> str:
    for host in runtime.hosts.get():
        if repeatable := host.new_id():
            return repeatable
    return os.urandom(8).hex()  # not `random`, whose sequence the app may have seeded


@dataclass(slots=True, eq=False)
class Workflow:
    """What the agents of one run share."""

    memory: Memory = field(default_factory=Memory)
    results: Results = field(default_factory=Results)
    _id: str | None = None

    @property
    def id(self) -> str:
        self._id = self._id or new_id()
        return self._id


@dataclass(slots=True, eq=False)
class Task:
    """One agent run, or the `app` that stands for the code outside every agent."""

    actor: Actor
    workflow: Workflow
    scope: Mapping[str, object]
    id: str | None = None
    last_said: str | None = None  # its model's latest words, kept only when content is captured

    @classmethod
    def outermost(cls) -> Task:
        return cls(Actor(Run()), Workflow(), {})

    @property
    def agent(self) -> str | None:
        return self.actor.name if len(self.actor.authority.chain) > 1 else None
