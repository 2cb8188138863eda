"""`mawl.remember` and `mawl.recall`."""

from __future__ import annotations

from typing import Any, get_args

from mawl.content import register_secret, strings
from mawl.context import items
from mawl.errors import MawlError
from mawl.gate.current import current
from mawl.state import ItemKind


def remember(name: str, value: object, kind: ItemKind = "task") -> None:
    """Put a value in the run's context. Its `kind` says who may see it.

    - `public`: every agent, and other processes that share the signing key.
    - `workflow`: every agent of the run.
    - `task`: this agent run alone.
    - `protected`: the agent that holds it, and those whose `context` in the policy names it. What a scope
      holds, its root agents hold.
    - `secret`: the same, but even its holder needs the grant to show it to a model. `secret://NAME` resolves
      to it.

    Values are content, so they stay in this process, for its 10,000 latest conversations.
    """
    if kind not in get_args(ItemKind):
        raise ValueError(f"{kind!r} is not one of {', '.join(get_args(ItemKind))}")
    action = current.get()
    if action is None:
        raise MawlError(
            "mawl.remember() needs a run: after mawl.instrument(), call it in an agent or a mawl.scope()."
        )
    if kind == "secret":
        for text in strings(value):
            register_secret(text)
    actor = action.task.actor
    actor.keep(items.Item(name, value, kind, actor.name, action.task.id))


def recall(name: str, default: Any = None) -> Any:
    """A value given to `remember`, if the current agent may see it."""
    if action := current.get():
        for item in reversed(action.task.actor.items(name)):
            if action.task.sees(item, action.setup.withholds):
                return item.value
    return default
