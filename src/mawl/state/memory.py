"""State that is kept in this process's memory."""

from __future__ import annotations

from collections import OrderedDict, defaultdict
from collections.abc import Callable
from typing import TypeVar

from mawl._internal.locks import Lock
from mawl.state.model import State
from mawl.state.store import Key

T = TypeVar("T")
REMEMBERED = 10_000  # entries of each kind; the one that has been quiet for longest is forgotten first


class MemoryEntry:
    __slots__ = ("_lock", "_state", "key")

    def __init__(self, key: Key | None = None) -> None:
        self.key = key
        self._state = State()
        self._lock = Lock()

    def read(self) -> State:
        return self._state

    def update(self, change: Callable[..., T], /, *arguments: object) -> T:
        with self._lock.current():
            return change(self._state, *arguments)


class MemoryStore:
    def __init__(self) -> None:
        self._by_kind: defaultdict[str, OrderedDict[Key, MemoryEntry]] = defaultdict(OrderedDict)
        self._lock = Lock()

    def entry(self, key: Key) -> MemoryEntry:
        with self._lock.current():
            entries = self._by_kind[key[0]]
            found = entries.get(key) or entries.setdefault(key, MemoryEntry(key))
            entries.move_to_end(key)
            if len(entries) > REMEMBERED:
                entries.popitem(last=False)
        return found
