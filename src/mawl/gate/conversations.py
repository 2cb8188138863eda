"""Which conversation a run is a turn of."""

from __future__ import annotations

from dataclasses import dataclass

from mawl._internal import clock
from mawl.context.actors import Actor
from mawl.context.runs import APP
from mawl.context.tasks import Task
from mawl.errors import MawlError
from mawl.gate import runtime
from mawl.state import State, StateEntry, saved


def within(here: Task, caller: Task) -> Task:
    """A caller from elsewhere, held to the run that the app receives it in. An agent stays who it is."""
    ours, theirs = here.actor, caller.actor.authority
    if here.agent:
        ceilings, passes = ours.authority.ceilings + theirs.ceilings, ours.authority.passes + theirs.passes
        actor = Actor(ours.run, ours.authority._replace(ceilings=ceilings, passes=passes))
        actor.parent, actor.repeats, actor.failures, actor.tainted = (
            ours,
            ours.repeats,
            ours.failures,
            ours.tainted,
        )
    else:
        run = caller.actor.run.moved_to(ours.run.stored, clock.now(), ours.run.id)
        run.results = ours.run.results
        run.stored.update(State.add_items, caller.actor.run.stored.read().items)
        actor = Actor(run, theirs)
    if caller.actor.tainted:
        actor.taint(injected=caller.actor.injected)
    return Task(actor, {**caller.scope, **here.scope}, here.id or caller.id)


@dataclass(eq=False)
class ScopeState:
    """A scope's values, and the state that they select."""

    _values: dict[str, object]
    _saved: str | None
    _stored: StateEntry | None = None
    _outer: Actor | None = None  # of the run around it, which reads what comes out of it

    def save(self) -> str:
        """The taint, budgets, sums and gates so far, as JSON for a later `mawl.scope(state=...)`."""
        if self._stored is None:
            return saved.save(State(), 0) if self._saved is None else self._saved
        return self._stored.update(saved.save, clock.now())

    def open(self, setup: runtime.Setup, outer: Task) -> Task:
        actor, values = outer.actor, {**outer.scope, **self._values}
        if "conversation" in values:
            key = "conversation", str(values.get("tenant")), str(values["conversation"])
            if actor.run.stored.key != key:
                actor = self._in_conversation(actor, setup.store.entry(key))
        self._stored = actor.run.stored
        if self._saved is not None:
            self._stored.update(saved.restore, self._saved)
            _take_taint(actor, self._stored)
        return Task(actor, values, outer.id)

    def close(self) -> None:
        if self._outer and self._stored and not self._outer.run.stored.key:
            _take_taint(self._outer, self._stored)

    def _in_conversation(self, outer: Actor, conversation: StateEntry) -> Actor:
        run, now, is_private = outer.run, clock.now(), outer.run.stored.key is None
        if is_private:
            conversation.update(State.add_items, run.stored.read().items)
        if outer.parent is None:  # outside any agent, it is a run of its own
            actor = Actor(run.moved_to(conversation, now, run.id), outer.authority)
            if outer.tainted:
                actor.taint(injected=outer.injected)
            self._outer = outer
            return actor
        # An agent's run joins the conversation for good: a fresh start would be a way out of its budget.
        if is_private:
            spent = conversation.read().spent(APP)
            run.allowance = {key: n + spent.of(key, now) for key, n in (run.allowance or {}).items()} or None
            conversation.update(State.add_totals, run.stored.read(), now)
            run.stored = conversation
            _take_taint(outer, conversation)
        elif runtime.enforcing():
            raise MawlError(
                "An agent's run is part of one conversation. Open the other's scope outside any agent."
            )
        return outer


def _take_taint(actor: Actor, stored: StateEntry) -> None:
    if (state := stored.read()).tainted:
        actor.taint(injected=state.injected)
