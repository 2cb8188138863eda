"""The place on the gate's path for durable workflows, which have a say in the calls inside them."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from contextvars import ContextVar
from typing import Any

from mawl._internal.contextmanagers import contextmanager
from mawl.context.runs import id_source
from mawl.gate.action import Action


class Host:
    """A durable workflow, or a piece of its work: see `gate.durable`."""

    new_id: Callable[[], str] | None = None  # makes the ids that a rerun would get too

    def adopt(self, action: Action[Any]) -> None:
        """A call is about to be opened."""

    def review(self, action: Action[Any]) -> None:
        """A call has been decided, and has not yet been put to an approver or refused."""

    async def areview(self, action: Action[Any]) -> None:
        self.review(action)

    def awaits_model(self) -> bool:
        """Whether a model call made here would continue one that was opened elsewhere."""
        return False

    def is_charged(self) -> bool:
        """Whether conversations have already been charged for the code that is running."""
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
