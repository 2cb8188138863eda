"""Context items: values that the app names and classes, so that the gate can keep them where they belong."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

from mawl.content import encode, strings
from mawl.content.markers import REDACTED
from mawl.gate.runtime import Setup
from mawl.policy.state import APP, Actor

Class = Literal["public", "workflow", "task", "protected", "secret"]
GUARDED = ("protected", "secret")
SHORTEST_MARK = 6  # shorter text turns up by chance
MOST_ITEMS = 1024


@dataclass(frozen=True, slots=True)
class Item:
    name: str
    value: object
    kind: Class
    owner: str  # an agent's name
    task_id: str | None
    marks: tuple[bytes, ...]  # how it reads inside an encoded input

    def belongs_to(self, agent: str, depth: int) -> bool:
        """What the app itself holds, its root agents hold too. A secret is nobody's to show a model."""
        return self.kind != "secret" and (self.owner == agent or (self.owner == APP and depth <= 0))

    def without_value(self) -> Item:
        """Enough to recognise it by, in a process that is not to look it up."""
        return replace(self, value=None)

    def visible_to(self, actor: Actor, task_id: str | None, setup: Setup | None) -> bool:
        if self.kind == "task":
            return self.task_id == task_id
        if self.kind not in GUARDED or self.owner == actor.name or self.belongs_to(actor.name, actor.depth):
            return True
        return setup is not None and setup.grants_context(actor.name, self.name)


class Memory:
    __slots__ = ("items",)

    def __init__(self) -> None:
        self.items: tuple[Item, ...] = ()  # newest last; replaced whole, so readers need no lock

    def keep(self, name: str, value: object, kind: Class, actor: Actor, task_id: str | None) -> None:
        item = Item(name, value, kind, actor.name, task_id, _marks(value) if kind in GUARDED else ())
        with actor.run.ledger.lock:
            # An overwritten protected value is still protected, so those pile up and the others are replaced.
            kept = [old for old in self.items if not _replaces(item, old)]
            self.items = (*kept[1 - MOST_ITEMS :], item)

    def adopt(self, other: Memory) -> None:
        self.items = (*self.items, *other.items)[-MOST_ITEMS:]

    def secret(self, name: str) -> str | None:
        found = (item for item in reversed(self.items) if (item.name, item.kind) == (name, "secret"))
        return next((str(i.value) for i in found if i.value is not None), None)

    def guarded_from(self, agent: str, depth: int) -> Iterator[Item]:
        own = {mark for item in self.items if item.belongs_to(agent, depth) for mark in item.marks}
        return (
            item
            for item in self.items
            if item.kind in GUARDED
            and not item.belongs_to(agent, depth)
            and not (item.marks and own.issuperset(item.marks))
        )

    def carried(self, data: bytes | None, agent: str, depth: int) -> tuple[str, ...]:
        """The guarded items, not the receiver's own, that an input holds. An unreadable one may hold any."""
        items = self.guarded_from(agent, depth)
        found = (item.name for item in items if data is None or any(mark in data for mark in item.marks))
        return tuple(dict.fromkeys(found))

    def mask(self, data: bytes) -> bytes:
        """Encoded content with every guarded item taken out, for the span."""
        masked = data
        for item in self.items:
            for mark in item.marks:
                masked = masked.replace(mark, REDACTED.encode())
        if masked != data:
            try:
                json.loads(masked)
            except ValueError:  # the item was a bare number
                return encode(REDACTED)
        return masked


def _replaces(new: Item, old: Item) -> bool:
    if new.kind in GUARDED or old.kind in GUARDED:
        return (new.name, new.kind, new.owner, new.marks) == (old.name, old.kind, old.owner, old.marks)
    return new.name == old.name and (new.task_id == old.task_id or "task" not in (new.kind, old.kind))


def _marks(value: object) -> tuple[bytes, ...]:
    texts = [str(value)] if isinstance(value, int | float) else strings(value)
    once = [encode(text)[1:-1] for text in texts if len(text) >= SHORTEST_MARK]
    twice = [encode(mark.decode())[1:-1] for mark in once]  # inside JSON that is itself a string
    return tuple(dict.fromkeys(once + twice))
