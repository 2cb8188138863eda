"""What `mawl.instrument()` has set up, and where in a run the current code stands."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator
from contextlib import suppress
from contextvars import ContextVar, Token
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from opentelemetry import context

from mawl.content import Capture
from mawl.contextmanagers import contextmanager
from mawl.diagnostics import warn_once
from mawl.export import Telemetry
from mawl.gate import interceptors

if TYPE_CHECKING:
    from mawl.gate.action import Action
    from mawl.gate.approval import Approver
    from mawl.policy.referee import Referee

Tokens = tuple[Token[Any], Token[Any]]


@dataclass(frozen=True, slots=True)
class Setup:
    """Replaced whole, never changed, so that each call sees one consistent set."""

    telemetry: Telemetry
    capture: Capture
    referee: Referee | None
    approver: Approver | None
    secrets: Callable[[str], str | None]

    def __post_init__(self) -> None:
        for interceptor in interceptors.installed:
            interceptor.reconfigured()

    def with_referee(self, referee: Referee) -> Setup:
        """The set-up for one call. It is no change of settings, so interceptors are not told."""
        changed = copy.copy(self)
        object.__setattr__(changed, "referee", referee)
        return changed

    def grants_context(self, agent: str, item: str) -> bool:
        return self.referee is not None and not any(e.withholds(agent, item) for e in self.referee.engines)


class Host:
    """A durable workflow, or a piece of its work, with a say in the calls in it: see `gate.durable`."""

    def adopt(self, action: Action[Any]) -> None:
        """A call is about to be opened."""

    def review(self, action: Action[Any]) -> None:
        """A call has been decided, and has not yet been put to an approver or refused."""

    async def areview(self, action: Action[Any]) -> None:
        self.review(action)

    def new_id(self) -> str | None:
        """An id that a rerun would get too."""
        return None

    def awaits_model(self) -> bool:
        """Whether a model call made here would continue one that was opened elsewhere."""
        return False

    def is_charged(self) -> bool:
        """Whether conversations have already been charged for the code that is running."""
        return False


setup: Setup | None = None

hosts: ContextVar[tuple[Host, ...]] = ContextVar("mawl.hosts", default=())  # outermost first
# True while a sandbox runs the app's modules a second time, and with them any `instrument()` that they hold.
reimporting: ContextVar[bool] = ContextVar("mawl.reimporting", default=False)

# Kept apart from OpenTelemetry's context, which apps reset freely: authority must not go with it.
current: ContextVar[Action[Any] | None] = ContextVar("mawl.current", default=None)

# Exceptions that frameworks raise to steer a run, and how a call that they pass through has ended.
steering: dict[type[BaseException], Literal["ok", "interrupted"]] = {}


def enter(action: Action[Any] | None, spans: context.Context) -> Tokens:
    return current.set(action), context.attach(spans)


def leave(tokens: Tokens) -> None:
    """A block can end in another context than it began in, as when the garbage collector closes it."""
    try:
        current.reset(tokens[0])
    except ValueError:
        return  # this context was never changed, so there is nothing to put back
    context.detach(tokens[1])


@contextmanager
def hosted_by(host: Host) -> Iterator[None]:
    token = hosts.set((*hosts.get(), host))
    try:
        yield
    finally:
        with suppress(ValueError):  # as in `leave`
            hosts.reset(token)


def unseen(what: str, *, hosted: str | None = None) -> None:
    """Say once, when enforcing, that something an agent can use does not pass the gate.

    `hosted` is its name if it is a tool that the model's provider runs. Anything else stops a replay.
    """
    for interceptor in interceptors.installed:
        interceptor.unseen(what, hosted)
    if not hosted and (action := current.get()) and action.tape:
        action.tape.escaped = True
    if setup and setup.referee and setup.referee.enforcing:
        warn_once(f"the policy cannot be enforced on {what}")


def ending(error: BaseException) -> Literal["ok", "failed", "interrupted", "cancelled"]:
    for kind in type(error).__mro__:
        if kind in steering:
            return steering[kind]
    return "failed" if isinstance(error, Exception) else "cancelled"
