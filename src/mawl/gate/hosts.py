"""The place on the gate's path for durable workflows, which have a say in the calls inside them."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from mawl._internal.contextmanagers import contextmanager
from mawl.context.runs import id_source
from mawl.gate.action import Action

if TYPE_CHECKING:
    from mawl.policy.enforcer import Enforcer


class Host:
    """A durable workflow, or a piece of its work: see `gate.durable`."""

    new_id: Callable[[], str] | None = None  # makes the ids that a rerun would get too
    awaits_threads = True  # false where nothing from outside may wake the code, which then waits in place

    def adopt(self, action: Action[Any]) -> None:
        """A call is about to be opened."""

    def enforcer(self, action: Action[Any], enforcer: Enforcer) -> Enforcer:
        """The enforcer for a call, in place of this one."""
        return enforcer

    def review(self, action: Action[Any]) -> None:
        """A call has been decided, and has not yet been put to an approver or refused."""

    async def areview(self, action: Action[Any]) -> None:
        self.review(action)

    def awaits_model(self) -> bool:
        """Whether a model call made here would continue one that was opened elsewhere."""
        return False

    @contextmanager
    def hosting(self) -> Iterator[None]:
        """Have a say in the calls that are made in this block."""
        around, ids = hosts.set((*hosts.get(), self)), id_source.set(self.new_id or id_source.get())
        try:
            yield
        finally:
            with suppress(ValueError):  # the garbage collector is closing it, in another context
                hosts.reset(around)
                id_source.reset(ids)


hosts: ContextVar[tuple[Host, ...]] = ContextVar("mawl.hosts", default=())  # outermost first
