"""What the agents of one run share."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field

from mawl.content.history import EncodedHistory
from mawl.context.items import APP as APP
from mawl.context.policy_state import PolicyState
from mawl.context.results import Results
from mawl.decisions import Decision
from mawl.state import Measure

CALLER = "the caller"  # in another process, as the owner of the budget that it had left
id_source: ContextVar[Callable[[], str] | None] = ContextVar("mawl.id_source", default=None)


def new_id() -> str:
    if repeatable := id_source.get():
        return repeatable()
    return os.urandom(8).hex()  # not `random`, whose sequence the app may have seeded


@dataclass(slots=True, eq=False)
class RunState:
    """One outermost agent, workflow or scope."""

    state: PolicyState = field(default_factory=PolicyState)
    allowance: dict[str, float] | None = None  # the budget that a caller in another process had left
    known_id: str | None = None
    tasks: int = 0
    stopped: Decision | None = None
    tallies: dict[object, int] = field(default_factory=dict)  # the monitors' counts
    results: Results = field(default_factory=Results)
    histories: dict[object, EncodedHistory] = field(default_factory=dict)  # each agent's last model input
    watched: dict[object, object] = field(default_factory=dict)  # see `mawl.gate.tool_state`

    @property
    def id(self) -> str:
        self.known_id = self.known_id or new_id()
        return self.known_id

    def moved_to(self, state: PolicyState, now: float, run_id: str) -> RunState:
        """A run on other state, with as much of its allowance left as this one has."""
        left = {key: n + _spent(state, key, now) for key, n in self.allowance_left(now).items()}
        return RunState(state, left or None, run_id)

    def allowance_left(self, now: float) -> dict[str, float]:
        return {key: n - _spent(self.state, key, now) for key, n in (self.allowance or {}).items()}


def _spent(state: PolicyState, key: str, now: float) -> float:
    total, clock = state.own.find(Measure(key, CALLER)), state.clocks.get(CALLER)
    return (float(total.since()) if total else 0) + (clock.seconds(now) if clock and key == "seconds" else 0)
