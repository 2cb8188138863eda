"""An agent run as the policy engine sees it."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from mawl.context.items import Item
from mawl.context.marks import Marks
from mawl.context.origins import Values
from mawl.context.policy_state import keep_greater
from mawl.context.runs import APP, RunState
from mawl.context.stored import Stored, Turn
from mawl.state import Counts, State, Transaction
from mawl.state.saved import Totals

# Each call costs in proportion to its chain. An enforcing policy refuses an agent deeper than this. Where
# nothing is refused, a deeper one takes its caller's place in the chain.
DEEPEST = 200


class Authority(NamedTuple):
    """All that a decision needs to know of an agent's place in a run. Equal ones share their plans."""

    chain: tuple[str, ...] = (APP,)  # `app`, the root agent, and so on down to this one
    claimed: tuple[str, ...] = ()  # an unsigned chain from another process; it can only narrow
    ceilings: tuple[tuple[str, ...], ...] = ()  # carried from another process; they bind this agent
    passes: tuple[tuple[str, ...], ...] = ()  # likewise, and they bind those below it
    earlier: tuple[str, ...] = ()  # those that handed control to the root agent in an earlier turn

    @property
    def callers(self) -> tuple[str, ...]:
        """Whose rules restrict it. An unsigned caller gains nothing by the name it claims."""
        return (APP, *self.claimed[-1:]) if len(self.chain) == 1 else self.chain[-1:]

    @property
    def owners(self) -> tuple[str, ...]:
        """The agents whose budgets it spends from."""
        return tuple(dict.fromkeys((*self.chain, *self.earlier)))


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
        "inner_turns",
        "name",
        "original",
        "parent",
        "repeats",
        "run",
        "tainted",
        "task",
        "turn",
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
        self.turn: Turn | None = None  # of its framework's conversation
        self.inner_turns: tuple[Turn, ...] = ()  # of the conversations that delegates keep within that
        self.original: Actor | None = None  # the actor that it is a copy of, for the length of a turn
        self.tainted, self.injected = run.state.tainted, run.state.injected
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
        elif len(chain := self.authority.chain) > DEEPEST + 2:
            child = Actor(self.run, self.authority._replace(chain=(*chain[:-1], name)))
            child.parent, child.handed_off, child.depth = (
                self.parent,
                handed_off and self.handed_off,
                self.depth + 1,
            )
        else:
            child = Actor(self.run, self._authority_of(name, handed_off))
            is_root = len(child.authority.chain) == 2
            child.parent, child.handed_off = [*self.lineage()][-1] if is_root else self, handed_off
        child.caller, child.task, child.turn, child.inner_turns = self, task, self.turn, self.inner_turns
        child.tainted, child.injected = self.tainted, self.injected
        return child

    def carry_on(self, around: Actor) -> Actor:
        """The same run at a later node of a graph, where it reads what others have left in the state."""
        self.tainted |= around.tainted
        self.injected |= around.injected
        self.turn = self.turn or around.turn
        turns = (*self.inner_turns, around.turn, *around.inner_turns)
        self.inner_turns = tuple(dict.fromkeys(turn for turn in turns if turn and turn is not self.turn))
        return self

    def _authority_of(self, name: str, handed_off: bool) -> Authority:
        chain, claimed, ceilings, passes, earlier = self.authority
        if len(chain) == 1:
            turn = self.conversation
            earlier = turn.state.handed_by.get(name, ()) if turn else ()
        elif handed_off and name in earlier and self.has_control:  # a hand-back, to an earlier turn's agent
            chain, earlier = chain[:1], earlier[: earlier.index(name)]
        return Authority((*chain, name), claimed, ceilings + passes, (), earlier)

    @property
    def has_control(self) -> bool:
        """Whether no agent waits for it: it is a root agent, or control came from one by hand-offs alone."""
        return all(actor.handed_off for actor in self.lineage() if len(actor.authority.chain) > 2)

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

    # What it shares with other runs and processes.

    def in_turn(self, turn: Turn) -> Actor:
        """The same actor, for what it does in one turn of a framework's conversation."""
        actor = copy.copy(self)
        actor.original = self
        actor.join(turn)
        return actor

    def resume(self, turn: Turn) -> None:
        """Take part in a turn that another process has begun."""
        if turn.name.source:
            self.turn = turn
        else:
            self.run.state.turn = turn

    def join(self, turn: Turn) -> None:
        """What the run has read so far, the conversation's later turns may read too."""
        if self.turn:
            self.inner_turns += (turn,)
        else:
            self.turn = turn
        self.run.state.copy_to(turn, [])
        if self.tainted:
            self.taint(injected=self.injected)

    def note_hand_off(self, turn: Turn) -> None:
        """A later turn may start at this agent, which must then be under the same ceilings and budgets."""
        route = (*self.authority.earlier, *self.authority.chain[1:-1])
        if route and self.handed_off and self.has_control and turn.state.handed_by.get(self.name) != route:
            self.run.state.writing = turn.restrict(lambda state: state.handed_by.update({self.name: route}))

    def counts(self) -> Counts:
        with self.run.state.lock.current():
            return Counts(self.run.tasks, self.delegations, dict(self.repeats), dict(self.failures))

    def continue_counts(self, turn: Turn) -> None:
        """If this agent was paused, go on from what it had done then."""
        if counts := turn.paused.pop(self.name, None):
            tasks, self.delegations, repeats, failures = counts
            self.run.tasks, self.repeats, self.failures = (
                max(tasks, self.run.tasks),
                {**repeats},
                {**failures},
            )

    @property
    def conversation(self) -> Turn | None:
        return self.run.state.turn or self.turn

    @property
    def stored(self) -> tuple[Stored, ...]:
        state = self.run.state
        turn, shared = state.turn or self.turn, state.shared
        return () if turn is shared else tuple(one for one in (shared, *self.inner_turns, turn) if one)

    @property
    def marks(self) -> list[Marks]:
        state = self.run.state
        found = [state.items.marks, *state.inherited_marks]
        for one in self.stored:
            found.append(one.cache.marks)
        return list(filter(None, found))

    def items(self, name: str | None = None) -> list[Item]:
        """The context items of its conversation and its run, newest last."""
        held = [*(one.cache.items for one in self.stored), self.run.state.items]
        return [item for items in held for item in (items if name is None else items.named(name))]

    def keep(self, item: Item) -> None:
        state, texts = self.run.state, item.texts()
        with state.lock.current():
            state.items.add(item)
            state.items.protect(texts)
        for stored in self.stored:
            if item.kind != "task":
                stored.cache.items.add(item)
            if texts:
                state.writing = stored.protect(texts)

    def note_origins(self, found: Sequence[Values], *, restricts: bool = False) -> None:
        state, own = self.run.state, self.run.state.own_origins()
        with state.lock.current():
            found = [own.index.unwritten(one, list) for one in found if one.values]
            for one in found:
                own.index.add(one.origin, set(one.values), one.span)
            own.is_stored &= bool(self.stored or not found)
        for stored in self.stored if found else ():
            state.writing = stored.note_origins(found, restricts=restricts)

    def taint(self, *, injected: bool = False) -> None:
        """Mark this agent, and at once all that await it, so that a streamed or failed result counts too."""
        state = self.run.state
        state.tainted = True
        state.untrusted_reads += 1
        state.injected |= injected
        for stored in self.stored:
            state.taint(stored, injected)
        self._mark(injected)

    def _mark(self, injected: bool) -> None:
        for actor in self.lineage():
            actor.tainted = True
            actor.injected |= injected
            if actor.original:
                actor.original._mark(injected)
        if actor.caller:  # the run around a conversation reads what comes out of it
            actor.caller.taint(injected=injected)

    def taint_by_others(self, transaction: Transaction) -> tuple[bool, bool]:
        """Whether another turn or process has read untrusted data, and whether that held an injection."""
        token, states = self.run.state.token, [transaction.read(one.subject) for one in self.stored]
        return (
            any(run != token for state in states for run in state.tainted_by),
            any(run != token for state in states for run in state.injected_by),
        )

    def read(self, transaction: Transaction) -> Callable[[], None]:
        """Catch up with other turns and processes. Call the result once the transaction is committed."""
        absorbs = [one.read(transaction) for one in self.stored]
        tainted, injected = self.taint_by_others(transaction)

        def absorb() -> None:
            for absorb_one in absorbs:
                absorb_one()
            if tainted:
                self._mark(injected)

        return absorb

    def totals(self) -> Totals:
        """For another process. A store in memory is not shared, so the conversation's are then among them."""
        state, turn = State(), self.conversation
        keep_greater(state, self.run.state.totals(), 0)
        if turn and not turn.store.shared:
            keep_greater(state, turn.totals(), 0)
        return list(state.all_totals())

    def load(self) -> None:
        """As `read`, in a transaction of its own. Raises `StateError`."""
        for one in self.stored:
            one.tried = True
        self.stored[-1].store.transact(self.read)()
