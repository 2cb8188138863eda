"""The identity that the gate issues to each agent run. Only the gate and `mawl.scope` ever set it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from mawl.context.actors import Actor
from mawl.context.items import Item, may_see
from mawl.context.runs import RunState


@dataclass(slots=True, eq=False)
class Task:
    """One agent run, or the `app` that stands for the code outside every agent.

    An actor has several tasks when scopes are opened inside it.
    """

    actor: Actor
    scope: Mapping[str, object]
    id: str | None = None
    last_said: str | None = None  # its model's latest words, kept only when content is captured

    @classmethod
    def outermost(cls) -> Task:
        return cls(Actor(RunState()), {})

    def sees(self, item: Item, withholds: Callable[[str, str], bool]) -> bool:
        if item.kind == "task":
            return item.task_id == self.id
        return may_see(item.holder, self.actor.name, self.actor.depth, withholds)

    @property
    def agent(self) -> str | None:
        return self.actor.name if len(self.actor.authority.chain) > 1 else None
