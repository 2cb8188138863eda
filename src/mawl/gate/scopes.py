"""`mawl.scope`: a block that is one run, with values that the app vouches for."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from types import TracebackType
from typing import Any

from opentelemetry import context
from opentelemetry.trace import SpanKind

from mawl import semconv
from mawl._internal.contextmanagers import contextmanager
from mawl._internal.diagnostics import contained
from mawl.context.tasks import Task
from mawl.gate import remote, runtime
from mawl.gate.action import Action
from mawl.gate.agents import identity
from mawl.gate.calls import Call
from mawl.gate.conversations import ScopeState, within
from mawl.gate.current import current, enter, leave
from mawl.gate.hosts import hosts
from mawl.gate.path import OpenCall
from mawl.policy.request import FACTS


class ScopeAction(Action[Call]):
    __slots__ = ()
    noun = "scope"

    def __init__(self, setup: runtime.Setup, task: Task, parent: Action[Any] | None) -> None:
        super().__init__(setup, Call("scope"), parent)
        self.task, self.span.actor = task, task.actor

    def describe(self) -> tuple[str, SpanKind]:
        self.span.attributes = {semconv.SCOPE_SPAN: True, **identity(self.task)}
        return semconv.SCOPE_SPAN, SpanKind.INTERNAL


@contextmanager
def acting_as(task: Task | Action[Any] | None, spans: context.Context | None = None) -> Iterator[None]:
    """Run as a caller from elsewhere, with no span of its own."""
    setup = runtime.setup
    action = ScopeAction(setup, task, None) if setup and isinstance(task, Task) else task
    spans = context.get_current() if spans is None else spans
    tokens = enter(action if isinstance(action, Action) else None, spans)
    try:
        yield
    finally:
        leave(tokens)


@contextmanager
def serving(carrier: Mapping[str, Any], purpose: str = "") -> Iterator[None]:
    """Handle a request in the trace, and within the authority, that its headers or MCP `_meta` describe."""
    received, caller = remote.incoming(carrier, purpose)
    here = current.get()
    if here and not purpose:  # the app has set this scene itself, and no header may undo that
        caller = within(here.task, caller) if isinstance(caller, Task) else here
    with acting_as(caller, received):
        yield


@dataclass(eq=False)
class Scope:
    """What `mawl.scope` returns."""

    _state: ScopeState
    _headers: Mapping[str, Any] | None
    _exits: ExitStack | None = None
    _passage: OpenCall | None = None

    def __enter__(self) -> Scope:
        setup = runtime.setup
        with ExitStack() as exits:
            if setup is not None:
                if self._headers is not None:
                    exits.enter_context(serving(self._headers))
                parent = current.get()
                action = ScopeAction(
                    setup, self._state.open(setup, parent.task if parent else Task.outermost()), parent
                )
                for host in hosts.get():
                    host.adopt(action)
                with contained("starting a span"):
                    action.start_span()
                self._passage = OpenCall(action)
                exits.enter_context(self._passage.active())
            self._exits = exits.pop_all()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        if self._exits:
            self._exits.close()
        if self._passage:
            self._passage.finish() if error is None else self._passage.fail(error)

    async def __aenter__(self) -> Scope:
        return self.__enter__()

    async def __aexit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self.__exit__(kind, error, traceback)

    def save(self) -> str:
        """The taint, budgets, sums and gates so far, as JSON for a later `mawl.scope(state=...)`."""
        return self._state.save()


def scope(
    *,
    conversation: str | None = None,
    user: str | None = None,
    tenant: str | None = None,
    state: str | None = None,
    headers: Mapping[str, Any] | None = None,
    **values: object,
) -> Scope:
    """Make a block one run, with trusted values that rules read as `context.*`.

    Scopes with the same `tenant` and `conversation` share taint, budgets, sums and `after` gates.
    `state` restores those from `Scope.save()`. `headers` continues from `mawl.headers()` in another process.
    """
    if taken := FACTS.intersection(values):
        raise TypeError(f"mawl sets context.{min(taken)} itself; give that value another name.")
    named = {"conversation": conversation, "user": user, "tenant": tenant, **values}
    given = {name: value for name, value in named.items() if value is not None}
    return Scope(ScopeState(given, state), headers)
