"""The call that the running code is inside."""

from __future__ import annotations

from contextvars import ContextVar, Token
from typing import Any

from opentelemetry import context

from mawl.gate.action import Action

Tokens = tuple[Token[Any], Token[Any] | None]

# Kept apart from OpenTelemetry's context, which apps reset freely: authority must not go with it.
current: ContextVar[Action[Any] | None] = ContextVar("mawl.current", default=None)


def enter(action: Action[Any] | None, spans: context.Context | None) -> Tokens:
    """Make a call current, with this context of OpenTelemetry's. Give the result to `leave`."""
    return current.set(action), None if spans is None else context.attach(spans)


def leave(tokens: Tokens) -> None:
    """A block can end in another context than it began in, as when the garbage collector closes it."""
    try:
        current.reset(tokens[0])
    except ValueError:
        return  # this context was never changed, so there is nothing to put back
    if tokens[1]:
        context.detach(tokens[1])
