"""An agent run as the policy engine sees it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from mawl.context.runs import APP, RunState
from mawl.state import State


class Authority(NamedTuple):
    """All that a decision needs to know of an agent's place in a run. Equal ones share their plans."""

    chain: tuple[str, ...] = (APP,)  # `app`, the root agent, and so on down to this one
    claimed: tuple[str, ...] = ()  # an unsigned chain from another process; it can only narrow
    ceilings: tuple[tuple[str, ...], ...] = ()  # carried from another process; they bind this agent
    passes: tuple[tuple[str, ...], ...] = ()  # likewise, and they bind those below it


class Actor:
    """One agent run: its authority, and what it has done so far."""

    __slots__ = (
        "authority",
        "caller",
        "delegations",
        "depth",
        "failures",
        "first_input_size",
        "handed_off",
        "injected",
        "name",
        "parent",
        "repeats",
        "run",
        "tainted",
        "task",
    )

    def __init__(self, run: RunState, authority: Authority = Authority()) -> None:  # noqa: B008 - immutable
        """The actor that a run starts from: `app`, or a caller in another process."""
        self.run = run
        self.authority = authority
        self.name = authority.chain[-1]
        self.depth = len(authority.chain) + len(authority.claimed) - 2  # a root agent's is 0
        self.parent: Actor | None = None  # where its authority comes from
        self.caller: Actor | None = None  # who started it; not the parent after a hand-back
        self.handed_off = False  # whether it was handed control, rather than being waited for
        self.task: str | None = None  # the digest of what it was asked
        stored = run.stored.read()
        self.tainted, self.injected = stored.tainted, stored.injected
        self.delegations = 0
        self.repeats: dict[tuple[str, str], int] = {}
        self.failures: dict[str, int] = {}  # in a row, by tool or delegate
        self.first_input_size = 0

    def start(self, name: str, *, handed_off: bool = False, task: str | None = None) -> Actor:
        """The actor for an agent that this one starts."""
        earlier = self.handed_over_by(name) if handed_off else None
        if earlier:
            child = Actor(self.run, earlier.authority)
            child.parent, child.handed_off = earlier.parent, earlier.handed_off
        else:
            chain, claimed, ceilings, passes = self.authority
            child = Actor(self.run, Authority((*chain, name), claimed, ceilings + passes))
            child.parent, child.handed_off = self, handed_off
        child.caller, child.task = self, task
        child.tainted, child.injected = self.tainted, self.injected
        return child

    def handed_over_by(self, name: str) -> Actor | None:
        """The agent of this name that control came from, by hand-offs alone.

        An agent that is waiting for a result is not one: going back to it would escape its ceiling.
        """
        for actor in self.lineage():
            if actor.name == name and actor.parent:
                return actor
            if not actor.handed_off:
                break
        return None

    def lineage(self) -> Iterator[Actor]:
        actor: Actor | None = self
        while actor:
            yield actor
            actor = actor.parent

    def taint(self, *, injected: bool = False) -> None:
        """Mark this agent, and at once all that await it, so that a streamed or failed result counts too."""
        for actor in self.lineage():
            actor.tainted = True
            actor.injected |= injected
        self.run.tainted = True
        self.run.stored.update(State.taint, injected)
