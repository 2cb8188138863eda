"""Which conversation a run is a turn of: the one that a scope names, a framework's own, or an MCP session."""

from __future__ import annotations

import os
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from mawl._internal import clock
from mawl.context.actors import Actor
from mawl.context.charges import CONVERSATION
from mawl.context.policy_state import PolicyState, keep_greater
from mawl.context.stored import Turn, TurnName
from mawl.context.tasks import Task
from mawl.errors import MawlError
from mawl.gate import runtime
from mawl.gate.action import Action
from mawl.gate.calls import AgentCall, Call, Conversation
from mawl.gate.passage import Passage
from mawl.state import State, Subject, saved
from mawl.state.totals import OPENED, USED

T = TypeVar("T")
# By the `id` of an object of the app's, which may not be hashable, for as long as that lives.
_owner_tokens: dict[int, str] = {}
_sessions: dict[int, Task] = {}


def in_turn(action: Action[Any], conversation: Conversation, *, copy: bool) -> Actor:
    """The call's actor, as part of the turn that its framework begins. A scope's conversation wins.

    A delegate's own thread or session counts as well, unless that is only the messages that an object keeps:
    an app may share one such agent among all its users.
    """
    actor, enforcer = action.task.actor, action.setup.enforcer
    around = action.parent.lineage() if action.parent else ()
    agents = (outer.call for outer in around if isinstance(outer.call, AgentCall))
    is_inner = actor.turn or any(agent.layer != Call.layer for agent in agents)
    is_wanted = not is_inner or (conversation.has_id and enforcer and enforcer.needs.any_state)
    if actor.run.state.turn or not is_wanted:
        return actor
    turn = _turn(action, conversation)
    if any(turn.subject == stored.subject for stored in actor.stored):
        return actor
    if copy:
        return actor.in_turn(turn)
    actor.join(turn)
    return actor


def pass_on(agent: Passage, later: Conversation) -> None:
    """For a framework that knows a conversation only by how its last run ended, with this `agent` in control.

    A run in `later` then goes on from that one. Nothing is stored if the policy has nothing to remember.
    """
    if not (action := agent.action) or not (enforcer := action.setup.enforcer):
        return
    actor, needs = action.task.actor, enforcer.needs
    if not actor.run.state.turn and (needs.any_state or needs.counts or needs.earlier_hand_off(actor.name)):
        actor.run.state.pass_on(actor.turn, turn := _turn(action, later))
        actor.note_hand_off(turn)
        if needs.counts:
            actor.run.state.writing = turn.pause(actor.name, actor.counts())


def _turn(action: Action[Any], conversation: Conversation) -> Turn:
    owner, setup = conversation.owner, action.setup
    token = "" if owner is None else _kept_for(owner, _owner_tokens, lambda: os.urandom(16).hex())
    values = conversation.framework, token, *map(str, conversation.namespace), str(conversation.id)
    subject = Subject.of(action.task.scope.get("tenant"), CONVERSATION, *values)
    name = TurnName(subject, values[-1], conversation.framework, conversation.resumed)
    return Turn(setup.store, name, keeps_runs=bool(setup.enforcer and setup.enforcer.needs.resumed_run))


def in_session(session: object, caller: Task | None) -> Task:
    """All requests of one client's session are one run. A `caller` that uses mawl still narrows each."""
    task = _kept_for(session, _sessions, Task.outermost)
    if caller is None:
        return task
    actor = _moved(caller.actor, task.actor.run.state, caller.actor.run.known_id or task.actor.run.id)
    # Its own taint is sent with each request, and says nothing of the client's other agents.
    actor.tainted |= caller.actor.tainted
    actor.injected |= caller.actor.injected
    return Task(actor, caller.scope, caller.id)


def within(here: Task, caller: Task) -> Task:
    """A caller from elsewhere, held to the run that the app receives it in. An agent stays who it is."""
    ours, theirs = here.actor, caller.actor.authority
    if here.agent:
        ceilings, passes = ours.authority.ceilings + theirs.ceilings, ours.authority.passes + theirs.passes
        actor = Actor(ours.run, ours.authority._replace(ceilings=ceilings, passes=passes))
        actor.parent, actor.repeats, actor.failures = ours, ours.repeats, ours.failures
        actor.tainted, actor.injected = ours.tainted, ours.injected
    else:
        actor = _moved(caller.actor, ours.run.state, ours.run.id)
        actor.run.results = ours.run.results
    actor.turn = ours.turn
    if caller.actor.tainted:
        actor.taint(injected=caller.actor.injected)
    return Task(actor, {**caller.scope, **here.scope}, here.id or caller.id)


def _moved(actor: Actor, state: PolicyState, run_id: str) -> Actor:
    """An outermost actor on other state, with its allowance and its items."""
    moved, items = (
        Actor(actor.run.moved_to(state, clock.now(), run_id), actor.authority),
        actor.run.state.items,
    )
    with state.lock.current():
        for item in items:
            state.items.add(item)
        state.items.protect(list(items.texts))
        state.inherited_marks += actor.run.state.inherited_marks
    return moved


def _kept_for(owner: object, kept: dict[int, T], make: Callable[[], T]) -> T:
    if id(owner) not in kept:
        weakref.finalize(owner, kept.pop, id(owner), None).atexit = False
        kept.setdefault(id(owner), make())
    return kept[id(owner)]


@dataclass(eq=False)
class ScopeState:
    """A scope's values, and the state that they select. Opening it never waits for a store."""

    _values: dict[str, object]
    _saved: str | None
    _actor: Actor | None = None

    def open(self, setup: runtime.Setup, outer: Task) -> Task:
        actor, values = outer.actor, {**outer.scope, **self._values}
        restored = None if self._saved is None else saved.loads(self._saved)
        if "conversation" in values:
            name = str(values["conversation"])
            subject, turn = Subject.of(values.get("tenant"), CONVERSATION, name), actor.run.state.turn
            if turn is None or turn.subject != subject:
                actor = _in_conversation(actor, Turn(setup.store, TurnName(subject, name)))
        if restored:
            state = actor.run.state
            if state.turn is None or state.shared:
                state.restore(restored.totals, clock.now())
            for stored in filter(None, (state.turn, state.shared)):
                state.restore_in(stored, restored.totals)
            if restored.tainted:
                actor.taint(injected=restored.injected)
        self._actor = actor
        return Task(actor, values, outer.id)

    def save(self) -> str:
        if self._actor is None:
            return saved.dumps(saved.Saved(False, False, [])) if self._saved is None else self._saved
        actor, whole = self._actor, State()
        if actor.stored:
            actor.load()
        states = [stored.state for stored in actor.stored]
        for totals in actor.run.state.totals(), *(list(state.all_totals()) for state in states):
            keep_greater(whole, totals, clock.now())
        return saved.dumps(
            saved.Saved(
                actor.run.state.tainted or any(state.tainted_by for state in states),
                actor.run.state.injected or any(state.injected_by for state in states),
                # A copy of a bound gate could be used again, and its key would let an id be guessed.
                [pair for pair in whole.all_totals() if pair[0].what not in (OPENED, USED)],
            )
        )


def _in_conversation(outer: Actor, turn: Turn) -> Actor:
    state = outer.run.state
    if outer.parent is None:  # outside any agent, it is a run of its own
        if state.turn:
            actor = Actor(outer.run.moved_to(PolicyState(), clock.now(), outer.run.id), outer.authority)
        else:
            actor = _moved(outer, PolicyState(), outer.run.id)
            actor.caller = outer
        actor.run.state.turn = turn
        actor.run.state.copy_to(turn, [])
        if outer.tainted:
            actor.taint(injected=outer.injected)
        return actor
    # An agent's run joins the conversation for good: a fresh start would be a way out of its budget.
    if state.turn is None:
        with state.lock.current():
            state.turn, totals = turn, state.totals()
        state.copy_to(turn, totals)
        if state.tainted:
            state.taint(turn, state.injected)
    elif runtime.enforcing():
        raise MawlError(
            "An agent's run is part of one conversation. Open the other's scope outside any agent."
        )
    return outer
