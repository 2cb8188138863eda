"""What the agents of one run share."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field

from mawl._internal.locks import Lock
from mawl.content.history import EncodedHistory
from mawl.context.results import Results
from mawl.decisions import Decision
from mawl.state import MemoryEntry, StateEntry

APP = "app"  # the caller of anything that is called outside every agent
id_source: ContextVar[Callable[[], str] | None] = ContextVar("mawl.id_source", default=None)


def new_id() -> str:
    if repeatable := id_source.get():
        return repeatable()
    return os.urandom(8).hex()  # not `random`, whose sequence the app may have seeded


@dataclass(slots=True, eq=False)
class RunState:
    """One outermost agent, workflow or scope. What outlasts it in a conversation is in `stored`."""

    stored: StateEntry = field(default_factory=MemoryEntry)
    allowance: dict[str, float] | None = None  # the budget that a caller in another process had left
    known_id: str | None = None
    lock: Lock = field(default_factory=Lock)  # over the counts here and in the run's actors
    tasks: int = 0
    stopped: Decision | None = None
    tallies: dict[object, int] = field(default_factory=dict)  # the monitors' counts
    tainted: bool = False  # by its own agents, rather than by another turn of the conversation
    results: Results = field(default_factory=Results)
    histories: dict[object, EncodedHistory] = field(default_factory=dict)  # each agent's last model input

    @property
    def id(self) -> str:
        self.known_id = self.known_id or new_id()
        return self.known_id

    def moved_to(self, stored: StateEntry, now: float, run_id: str) -> RunState:
        """A run on other stored state, with as much of its allowance left as this one has."""
        before, after = self.stored.read().spent(APP), stored.read().spent(APP)
        left = {
            key: n - before.of(key, now) + after.of(key, now) for key, n in (self.allowance or {}).items()
        }
        return RunState(stored, left or None, run_id)
