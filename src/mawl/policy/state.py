"""What the engine remembers between calls. None of it belongs to one policy, so a reload keeps it all."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from dataclasses import dataclass, field
from decimal import Context, Decimal
from typing import NamedTuple

from mawl.policy.decision import Decision

APP = "app"  # the caller of anything that is called outside every agent
add = Context(prec=100, traps=[]).add  # the app's own decimal context may round


@dataclass(slots=True)
class Spending:
    """What one agent, and everything below it, has used."""

    tool_calls: int = 0
    model_calls: int = 0
    tokens: int = 0
    cost_usd: float = 0.0
    tokens_unknown: bool = False
    cost_unknown: bool = False
    past_seconds: float = 0.0
    running: int = 0
    running_since: float = 0.0

    def seconds(self, now: float) -> float:
        return self.past_seconds + (now - self.running_since if self.running else 0.0)

    def of(self, budget: str, now: float) -> float:
        return self.seconds(now) if budget == "seconds" else float(getattr(self, budget, 0))


class Ledger:
    """The part of a run's state that the turns of one conversation share."""

    __slots__ = ("conversation", "injected", "lock", "spending", "succeeded", "sums", "tainted")

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.conversation: tuple[str, str] | None = None  # its tenant and id, if it is one's
        self.spending: dict[str, Spending] = {}
        self.succeeded: set[str] = set()
        self.sums: dict[tuple[str, ...], Decimal] = {}  # by the tool's name, then the argument's path
        self.tainted = False
        self.injected = False

    def absorb(self, other: Ledger, now: float) -> None:
        """Add all that another ledger holds, which is not used again."""
        with self.lock:
            self.tainted |= other.tainted
            self.injected |= other.injected
            self.succeeded |= other.succeeded
            for path, total in other.sums.items():
                self.sums[path] = add(total, self.sums.get(path, 0))
            for agent, theirs in other.spending.items():
                ours = self.spent_by(agent)
                ours.past_seconds, ours.running_since = ours.seconds(now) + theirs.seconds(now), now
                for name in ("tool_calls", "model_calls", "tokens", "cost_usd", "running"):
                    setattr(ours, name, getattr(ours, name) + getattr(theirs, name))
                ours.tokens_unknown |= theirs.tokens_unknown
                ours.cost_unknown |= theirs.cost_unknown

    def spent_by(self, agent: str) -> Spending:
        return self.spending.get(agent) or self.spending.setdefault(agent, Spending())


@dataclass(slots=True)
class Run:
    """One outermost agent, workflow or scope."""

    ledger: Ledger = field(default_factory=Ledger)
    tasks: int = 0
    stopped: Decision | None = None
    tallies: dict[object, int] = field(default_factory=dict)  # the monitors' counts
    allowance: dict[str, float] | None = None  # the budget that a caller in another process had left
    tainted: bool = False  # by its own agents, rather than by another turn of the conversation

    def moved_to(self, ledger: Ledger, now: float) -> Run:
        """A run on another ledger, with as much of its allowance left as this one has."""
        before, after = self.ledger.spent_by(APP), ledger.spent_by(APP)
        left = (self.allowance or {}).items()
        return Run(
            ledger, allowance={key: n - before.of(key, now) + after.of(key, now) for key, n in left} or None
        )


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

    def __init__(self, run: Run, authority: Authority = Authority()) -> None:  # noqa: B008 - immutable
        """The actor that a run starts from: `app`, or a caller in another process."""
        self.run = run
        self.authority = authority
        self.name = authority.chain[-1]
        self.depth = len(authority.chain) + len(authority.claimed) - 2  # a root agent's is 0
        self.parent: Actor | None = None  # where its authority comes from
        self.caller: Actor | None = None  # who started it; not the parent after a hand-back
        self.handed_off = False  # whether it was handed control, rather than being waited for
        self.task: str | None = None  # the digest of what it was asked
        self.tainted = run.ledger.tainted
        self.injected = run.ledger.injected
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
        self.run.tainted = self.run.ledger.tainted = True
        self.run.ledger.injected |= injected
