"""The place on the gate's path for replay, fault injection and overlays."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterator
from typing import Any, NamedTuple

from mawl._internal.contextmanagers import contextmanager
from mawl.approvals import Answer
from mawl.gate.action import Action
from mawl.gate.calls import Call


class Substitute(NamedTuple):
    """A result to use in place of running the call, in the framework's own shape."""

    result: Any
    wait: Callable[[], Awaitable[None]] | None = None  # an async call awaits this first


class Hindrance(NamedTuple):
    """What happens to a call before it starts: a wait, and then perhaps an error in its place."""

    seconds: float
    error: Exception | None


def staged(error: Exception) -> Exception:
    """Mark an interceptor's error as one that the nearest tool call is to report to its model."""
    vars(error)["mawl_staged"] = True
    return error


def is_staged(error: BaseException) -> bool:
    """Whether an interceptor injected this error, for the nearest tool call to report to its model."""
    return "mawl_staged" in vars(error)


class Interceptor:
    """`before` and `after` see each call that the policy has let through, once.

    What they raise is the call's error, as it is for `arrived` and `answer`.
    """

    fails_closed = False  # a call that the gate itself fails on is then refused, as under a policy

    def arrived(self, action: Action[Any], call: Call) -> None:
        """A call has been decided, perhaps refused. `call` is not `action.call` if it joins that one."""

    def answer(self, action: Action[Any]) -> Answer | None:
        """What to say in the approver's place."""
        return None

    def hinder(self, action: Action[Any]) -> Hindrance | None:
        """Unlike `before`, this is asked of agents that start in one place and end in another too."""
        return None

    def streaming(self, action: Action[Any]) -> None:
        """The call's result will reach its caller piece by piece, before `after` sees the whole."""

    def before(self, action: Action[Any]) -> Substitute | None:
        """Just before the call runs. A `Substitute`'s result is used instead."""
        return None

    def after(self, action: Action[Any], result: Any) -> Any:
        """Before the result is checked. What this returns takes its place."""
        return result

    def ended(self, action: Action[Any]) -> None:
        """A call that has a replay record has ended, in whatever way."""

    def unseen(self, what: str, hosted: str | None) -> None:
        """Something that does not pass the gate is about to be used: see `gate.unseen`."""

    def knows_agent(self, name: str) -> bool:
        """Whether it expects an agent of this name: see `gate.name_of_unnamed`."""
        return False

    def recorded_before(self, version: int) -> bool:
        """Whether it replays a recording whose format is older than this one."""
        return False

    def reconfigured(self) -> None:
        """`mawl.instrument()` or `uninstrument()` has changed the settings."""


installed: tuple[Interceptor, ...] = ()


@contextmanager
def intercepting(interceptor: Interceptor) -> Iterator[None]:
    """Put an interceptor on every call in a `with` block, as replay and fault injection do."""
    global installed
    installed += (interceptor,)
    try:
        yield
    finally:
        installed = tuple(other for other in installed if other is not interceptor)
