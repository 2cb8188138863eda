"""The place on the gate's path for replay, fault injection and overlays."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from mawl.gate.action import Action
    from mawl.gate.approval import Answer
    from mawl.gate.calls import Call


class Substitute(NamedTuple):
    """A result to use in place of running the call, in the framework's own shape."""

    result: Any
    wait: Callable[[], Awaitable[None]] | None = None  # an async call awaits this first


class Interceptor:
    """`before` and `after` see each call that the policy has let through, once.

    What they raise is the call's error, as it is for `arrived` and `answer`.
    """

    def arrived(self, action: Action[Any], call: Call) -> None:
        """A call has been decided, perhaps refused. `call` is not `action.call` if it joins that one."""

    def answer(self, action: Action[Any]) -> Answer | None:
        """What to say in the approver's place."""
        return None

    def before(self, action: Action[Any]) -> Substitute | None:
        return None

    def after(self, action: Action[Any], result: Any) -> Any:
        return result

    def ended(self, action: Action[Any]) -> None:
        """A call that has a tape has ended, in whatever way."""

    def unseen(self, what: str, hosted: str | None) -> None:
        """Something that does not pass the gate is about to be used: see `gate.unseen`."""

    def reconfigured(self) -> None:
        """`mawl.instrument()` or `uninstrument()` has changed the settings."""


installed: tuple[Interceptor, ...] = ()


@contextmanager
def intercepting(interceptor: Interceptor) -> Iterator[None]:
    global installed
    installed += (interceptor,)
    try:
        yield
    finally:
        installed = tuple(other for other in installed if other is not interceptor)
