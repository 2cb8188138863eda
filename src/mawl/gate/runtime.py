"""What `mawl.instrument()` has set up, and where in a run the current code stands."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar, Token
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from opentelemetry import context

from mawl.content import Capture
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

    def grants_context(self, agent: str, item: str) -> bool:
        return self.referee is not None and not any(e.withholds(agent, item) for e in self.referee.engines)


setup: Setup | None = None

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
