"""The time that agents take. An agent's clock runs while it, or any below it, is at work."""

from __future__ import annotations

from decimal import Decimal

from mawl.context.actors import Actor
from mawl.context.policy_state import Clock
from mawl.context.runs import CALLER
from mawl.state.totals import decimal


def move(actor: Actor, now: float, *, running: int = 0, waiting: int = 0) -> None:
    """Start (1) or end (-1) a stretch of work, or a wait for a person.

    It counts for the agents above too, which may have handed off and gone.
    """
    state = actor.run.state
    with state.lock.current():
        for owner in (*actor.authority.owners, CALLER):
            clock = state.clocks.setdefault(owner, Clock())
            clock.advance(now)
            clock.running += running
            clock.waiting += waiting


def take(actor: Actor, now: float) -> dict[str, Decimal]:
    """The seconds on the clocks of an agent and those above it, which are set back. Hold the run's lock."""
    taken = {}
    for owner in (*actor.authority.owners, CALLER):
        if clock := actor.run.state.clocks.get(owner):
            clock.advance(now)
            taken[owner], clock.past = decimal(round(clock.past, 6)), 0.0
    return taken
