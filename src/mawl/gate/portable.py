"""The current agent in a form that can be pickled, for work that goes to another process."""

from __future__ import annotations

import pickle
from collections.abc import Iterator
from typing import Any

from opentelemetry import context

from mawl._internal import clock
from mawl._internal.contextmanagers import contextmanager
from mawl.context.runs import CALLER
from mawl.context.stored import Stored, Turn
from mawl.gate import remote, scopes
from mawl.gate.action import Action
from mawl.gate.current import current
from mawl.state import StateStore


def share(action: Action[Any]) -> None:
    """Move a run to the store, so that what its child processes spend counts."""
    task, enforcer = action.task, action.setup.enforcer
    store = task.actor.stored[-1].store if task.actor.stored else action.setup.store
    if enforcer and enforcer.needs.any_state and store.shared:
        task.actor.run.state.share(store, task.scope.get("tenant"))
        enforcer.charge_time(task.actor, task.scope, clock.now())


class PortableAgent:
    def __init__(self) -> None:
        self._trace = remote.to_headers(context.get_current())
        self._caller = self._writing = None
        if action := current.get():
            share(action)
            actor, state = action.task.actor, action.task.actor.run.state
            self._caller = remote.describe(action, with_scope=True)
            self._caller.budget = actor.run.allowance_left(clock.now())
            self._earlier, self._totals = actor.authority.earlier, actor.totals()
            self._marks = pickle.dumps(tuple(actor.marks))  # now, since the run goes on adding to them
            self._shared = state.shared and state.shared.subject
            self._turn = actor.conversation and actor.conversation.portable()
            self._writing = state.writing

    def __getstate__(self) -> dict[str, object]:
        """A pool pickles its work on a thread of its own, which can wait where an event loop could not."""
        if self._writing:
            self._writing.result()
        return vars(self) | {"_writing": None}

    @contextmanager
    def active(self, store: StateStore) -> Iterator[None]:
        """Run the block as that agent, in its trace, on the state that it keeps in this store."""
        task = None
        if self._caller:
            # Whoever can send a pickle can run code, so this needs no signature to be believed.
            task = remote.stand_in(self._caller, trusted=True)
            actor, state = task.actor, task.actor.run.state
            actor.authority = actor.authority._replace(earlier=self._earlier)
            state.restore([pair for pair in self._totals if pair[0].agent != CALLER], clock.now())
            state.inherited_marks = pickle.loads(self._marks)
            state.shared = Stored(store, self._shared) if self._shared else None
            if self._turn:
                actor.resume(Turn(store, self._turn))
        with scopes.serving(self._trace), scopes.acting_as(task):
            yield
