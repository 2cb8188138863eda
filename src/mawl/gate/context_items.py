"""`mawl.remember` and `mawl.recall`."""

from __future__ import annotations

from typing import Any, get_args

from mawl.content import register_secret, strings
from mawl.context import items
from mawl.errors import MawlError
from mawl.gate.current import current
from mawl.state import ItemKind


def remember(name: str, value: object, kind: ItemKind = "task") -> None:
    """Put a value in the run's context, in one of five classes.

    `public` and `workflow` are for every agent, and `public` crosses processes; `task` is for this agent
    run alone. `protected` and `secret` values may reach only the agents that the policy grants them.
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
