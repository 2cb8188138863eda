"""Context items: values that the app names and classes, so that the gate can keep them where they belong."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain
from typing import NamedTuple

from mawl.content import encode, strings
from mawl.content.attachments import Reading, opened
from mawl.content.history import EncodedHistory
from mawl.content.markers import REDACTED
from mawl.context.marks import SHORTEST, Marks
from mawl.state import Holder, ItemKind

APP = "app"  # the caller of anything that is called outside every agent
GUARDED = ("protected", "secret")
Text = tuple[bytes, Holder]  # as it reads inside an encoded input


class Item(NamedTuple):
    """A value that the app has named and classed, or a tool's protected result."""

    name: str
    value: object
    kind: ItemKind
    owner: str  # an agent's name
    task_id: str | None

    @property
    def holder(self) -> Holder:
        return Holder(self.name, self.kind, self.owner)

    def texts(self) -> list[Text]:
        """What to look for, if it is guarded."""
        if self.kind not in GUARDED:
            return []
        value = self.value
        texts = (
            [str(value)] if isinstance(value, int | float) else dict.fromkeys(strings([value, opened(value)]))
        )
        once = [encode(text)[1:-1] for text in texts if len(text) >= SHORTEST]
        twice = [encode(text.decode())[1:-1] for text in once]  # inside JSON that is itself a string
        return [(text, self.holder) for text in dict.fromkeys(once + twice)]

    def replaces(self, old: Item) -> bool:
        if self.kind in GUARDED or old.kind in GUARDED:
            return (self.kind, self.owner) == (old.kind, old.owner)
        return self.task_id == old.task_id or "task" not in (self.kind, old.kind)


class Items:
    """Those of one run or conversation that this process holds. A replaced value stays protected."""

    __slots__ = ("by_name", "marks", "texts")

    def __init__(self) -> None:
        self.by_name: dict[str, tuple[Item, ...]] = {}  # newest last
        self.texts: dict[Text, None] = {}  # kept so that they can be marked again, under a store's key
        self.marks: Marks | None = None

    def __iter__(self) -> Iterator[Item]:
        return chain.from_iterable(list(self.by_name.values()))

    def add(self, item: Item) -> None:
        self.by_name[item.name] = (*(old for old in self.named(item.name) if not item.replaces(old)), item)

    def named(self, name: str) -> tuple[Item, ...]:
        return self.by_name.get(name, ())

    def protect(self, texts: Iterable[Text]) -> None:
        for text in texts:
            marks = self.marks = self.marks or Marks(os.urandom(32))
            self.texts[text] = None
            marks.add(marks.make(*text))


def may_see(holder: Holder, agent: str, depth: int, withholds: Callable[[str, str], bool]) -> bool:
    """`withholds(agent, item)` is the policy's word on guarded items."""
    if holder.kind not in GUARDED or holder.owner == agent or _belongs_to(holder, agent, depth):
        return True
    return not withholds(agent, holder.name)


def carried(
    marks: Sequence[Marks], data: EncodedHistory | Reading | None, agent: str, depth: int
) -> tuple[str, ...]:
    """The guarded items, not the receiver's own, that an input holds. An unreadable one may hold any."""
    found: dict[object, list[Holder]] = {}
    for index in marks:
        if data is None:
            found |= {holder: [holder] for holder in list(index.holders)}
            continue
        if isinstance(data, Reading):
            messages = [(0, _find(index, data.searchable()))]
        else:
            messages = data.search((index, index.count), partial(_find_in_message, index, data))
        for at, places in messages:
            for place, holders in places:
                found.setdefault((at, place), []).extend(holders)
    others = (held for held in found.values() if not any(_belongs_to(one, agent, depth) for one in held))
    return tuple(sorted({holder.name for holders in others for holder in holders}))


def _find(index: Marks, pieces: list[bytes]) -> list[tuple[object, tuple[Holder, ...]]]:
    return [((at, *found[:2]), found[2]) for at, piece in enumerate(pieces) for found in index.find(piece)]


def _find_in_message(
    index: Marks, history: EncodedHistory, message: bytes
) -> list[tuple[object, tuple[Holder, ...]]]:
    return _find(index, history.searchable(message))


def mask(marks: Sequence[Marks], data: bytes) -> bytes:
    """Encoded content with every guarded item taken out, for the span."""
    kept, position = [], 0
    for start, end in sorted({found[:2] for index in marks for found in index.find(data)}):
        if start >= position:
            kept.append(data[position:start])
        position = max(position, end)
    if not kept:
        return data
    masked = REDACTED.encode().join([*kept, data[position:]])
    try:
        json.loads(masked)
    except ValueError:  # the item was a bare number
        return encode(REDACTED)
    return masked


def _belongs_to(holder: Holder, agent: str, depth: int) -> bool:
    """What the app itself holds, its root agents hold too. A secret is nobody's to show a model."""
    return holder.kind != "secret" and (holder.owner == agent or (holder.owner == APP and depth <= 0))
