"""The current agent in a form that can be pickled, for work that goes to another process."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from opentelemetry import context

from mawl._internal import clock
from mawl._internal.contextmanagers import contextmanager
from mawl.gate import remote, scopes
from mawl.gate.current import current
from mawl.state import State, saved


class PortableAgent:
    def __init__(self) -> None:
        self._trace = remote.to_headers(context.get_current())
        self._caller = None
        if action := current.get():
            run = action.task.actor.run
            self._caller = remote.describe(action, with_scope=True)
            self._caller.budget = run.allowance or {}
            self._state = run.stored.update(saved.save, clock.now())
            # Enough to recognise each by, in a process that is not to look it up.
            self._items = [replace(item, value=None) for item in run.stored.read().items if item.marks]

    @contextmanager
    def active(self) -> Iterator[None]:
        """Run the block as that agent, in its trace, on a copy of its state."""
        task = None
        if self._caller:
            # Whoever can send a pickle can run code, so this needs no signature to be believed.
            task = remote.stand_in(self._caller, trusted=True)
            task.actor.run.stored.update(saved.restore, self._state)
            task.actor.run.stored.update(State.add_items, self._items)
        with scopes.serving(self._trace), scopes.acting_as(task):
            yield
