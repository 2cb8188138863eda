"""Context items: values that the app names and classes, so that the gate can keep them where they belong."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Sequence

from mawl.content import encode, strings
from mawl.content.markers import REDACTED
from mawl.context.runs import APP
from mawl.context.tasks import Task
from mawl.state import Item, ItemKind, State
from mawl.state.model import MOST_ITEMS

GUARDED = ("protected", "secret")
SHORTEST_MARK = 6  # shorter text turns up by chance


def keep(task: Task, name: str, value: object, kind: ItemKind) -> None:
    """Add an item to a run. An overwritten protected value is still protected; any other is replaced."""
    item = Item(name, value, kind, task.actor.name, task.id, _marks(value) if kind in GUARDED else ())

    def add(state: State) -> None:
        state.items = (*[old for old in state.items if not _replaces(item, old)][1 - MOST_ITEMS :], item)

    task.actor.run.stored.update(add)


def is_visible(item: Item, task: Task, withholds: Callable[[str, str], bool]) -> bool:
    """Whether an agent may see an item. `withholds(agent, item)` is the policy's word on guarded ones."""
    actor = task.actor
    if item.kind == "task":
        return item.task_id == task.id
    if item.kind not in GUARDED or item.owner == actor.name or _belongs_to(item, actor.name, actor.depth):
        return True
    return not withholds(actor.name, item.name)


def secret(items: Sequence[Item], name: str) -> str | None:
    found = (item for item in reversed(items) if (item.name, item.kind) == (name, "secret"))
    return next((str(item.value) for item in found if item.value is not None), None)


def carried(items: Sequence[Item], data: bytes | None, agent: str, depth: int) -> tuple[str, ...]:
    """The guarded items, not the receiver's own, that an input holds. An unreadable one may hold any."""
    guarded = _guarded_from(items, agent, depth)
    found = (item.name for item in guarded if data is None or any(mark in data for mark in item.marks))
    return tuple(dict.fromkeys(found))


def mask(items: Sequence[Item], data: bytes) -> bytes:
    """Encoded content with every guarded item taken out, for the span."""
    masked = data
    for item in items:
        for mark in item.marks:
            masked = masked.replace(mark, REDACTED.encode())
    if masked != data:
        try:
            json.loads(masked)
        except ValueError:  # the item was a bare number
            return encode(REDACTED)
    return masked


def _belongs_to(item: Item, agent: str, depth: int) -> bool:
    """What the app itself holds, its root agents hold too. A secret is nobody's to show a model."""
    return item.kind != "secret" and (item.owner == agent or (item.owner == APP and depth <= 0))


def _guarded_from(items: Sequence[Item], agent: str, depth: int) -> Iterator[Item]:
    own = {mark for item in items if _belongs_to(item, agent, depth) for mark in item.marks}
    return (
        item
        for item in items
        if item.kind in GUARDED
        and not _belongs_to(item, agent, depth)
        and not (item.marks and own.issuperset(item.marks))
    )


def _replaces(new: Item, old: Item) -> bool:
    if new.kind in GUARDED or old.kind in GUARDED:
        return (new.name, new.kind, new.owner, new.marks) == (old.name, old.kind, old.owner, old.marks)
    return new.name == old.name and (new.task_id == old.task_id or "task" not in (new.kind, old.kind))


def _marks(value: object) -> tuple[bytes, ...]:
    texts = [str(value)] if isinstance(value, int | float) else strings(value)
    once = [encode(text)[1:-1] for text in texts if len(text) >= SHORTEST_MARK]
    twice = [encode(mark.decode())[1:-1] for mark in once]  # inside JSON that is itself a string
    return tuple(dict.fromkeys(once + twice))
