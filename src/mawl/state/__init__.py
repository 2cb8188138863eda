"""What a policy remembers between calls, and the one interface to where it is kept."""

from mawl.state.memory import MemoryEntry, MemoryStore
from mawl.state.model import Item, ItemKind, Spending, State
from mawl.state.store import Key, StateEntry, StateStore

__all__ = [
    "Item",
    "ItemKind",
    "Key",
    "MemoryEntry",
    "MemoryStore",
    "Spending",
    "State",
    "StateEntry",
    "StateStore",
]
