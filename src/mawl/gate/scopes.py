"""`mawl.scope`: a block that is one run, with values that the app vouches for."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from types import FrameType, TracebackType
from typing import Any

from opentelemetry import context, trace
from opentelemetry.trace import SpanKind

from mawl import semconv
from mawl._internal import frames
from mawl._internal.contextmanagers import contextmanager
from mawl._internal.diagnostics import contained, warn_once
from mawl.context.tasks import Task
from mawl.errors import MawlError
from mawl.gate import provenance, remote, runtime
from mawl.gate.action import Action
from mawl.gate.agents import identity
from mawl.gate.calls import Call
from mawl.gate.conversations import ScopeState, within
from mawl.gate.current import GeneratorScope, UnknownCaller, claim, current, leave
from mawl.gate.hosts import hosts
from mawl.gate.path import OpenCall
from mawl.gate.turn_record import note_turn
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
    tokens = claim(action if isinstance(action, Action) else None, spans)
    try:
        yield
    finally:
        leave(tokens)
        if isinstance(action, Action) and action is not task:
            action.ended = True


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
    _names_caller: bool
    _exits: ExitStack | None = None
    _passage: OpenCall | None = None

    def __enter__(self) -> Scope:
        setup = runtime.setup
        if setup is None:
            self._exits = None
            return self
        owner = frames.block_owner(sys._getframe())
        if frames.runs_thread_jobs(owner):
            _refuse_scope_without_body()
        with ExitStack() as opening:
            if self._names_caller and isinstance(current.get(), UnknownCaller):  # a worker's next job
                is_stale = not trace.get_current_span().is_recording()
                opening.enter_context(acting_as(None, context.Context() if is_stale else None))
            if self._headers is not None:
                opening.enter_context(serving(self._headers))
            parent = current.get()
            action = ScopeAction(
                setup, self._state.open(setup, parent.task if parent else Task.outermost()), parent
            )
            for host in hosts.get():
                host.adopt(action)
            with contained("starting a span"):
                action.start_span()
            note_turn(action)
            self._passage = OpenCall(action)
            spans = action.inside() or context.get_current()
        self._exits = ExitStack()
        if _is_shared_with_a_consumer(owner):
            self._exits.callback(GeneratorScope(owner, action, spans).close)
        else:
            self._exits.callback(leave, claim(action, spans))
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
        """The taint, budgets, sums and plain `after` gates so far, as JSON for `mawl.scope(state=...)`.

        It is for processes that can share no store. Restoring keeps the greater of each figure, so an old
        copy gives nothing back. Two processes that serve one conversation this way at once do not see each
        other's spending.
        """
        return self._state.save()


def user_input(text: object) -> None:
    """Say that a person wrote this, where it is no root agent's input. The source `user` then has it."""
    if (setup := runtime.setup) is None:
        return
    if (parent := current.get()) is None:
        warn_once("mawl.user_input() does nothing outside an agent or a mawl.scope()")
    elif provenance.is_wanted(parent):
        with contained("reading a person's input"):
            action = ScopeAction(setup, parent.task, parent)
            if setup.capture.on:  # a span, so that a preview knows when it was said
                action.start_span()
            provenance.hear(action, text)
            OpenCall(action).finish()


def _is_shared_with_a_consumer(owner: FrameType) -> bool:
    """An agent's or a tool's generator is not: the gate swaps its context in for each step."""
    return frames.yields_to_consumer(owner) and not (
        owner.f_back and frames.module_of(owner.f_back) == "mawl.gate.generators"
    )


def _refuse_scope_without_body() -> None:
    message = (
        "This mawl.scope() is entered on a pool's thread, and the code that it should cover runs elsewhere. "
        "Open it in an async function, or use mawl.web's middleware."
    )
    if runtime.enforcing():
        raise MawlError(message)
    warn_once(message)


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

    Scopes with the same `tenant` and `conversation` share taint, budgets, sums and `after` gates. `state`
    restores those from `Scope.save()`. `headers` continues from `mawl.headers()` in another process.

    Outside any agent, a scope that names another conversation is a run of its own. Inside an agent, it joins
    the agent's run, with all that it has spent, to that conversation; naming a second one there is an error
    when enforcing. In a worker, one that names a user, tenant or conversation takes nothing from the request
    that started the worker. One that a generator opens covers the generator's own calls, on any thread, and
    not its consumer's, unless the generator is a context manager or a fixture.
    """
    if taken := FACTS.intersection(values):
        raise TypeError(f"mawl sets context.{min(taken)} itself; give that value another name.")
    named = {"conversation": conversation, "user": user, "tenant": tenant, **values}
    given = {name: value for name, value in named.items() if value is not None}
    names_caller = any(value is not None for value in (conversation, user, tenant, headers))
    return Scope(ScopeState(given, state), headers, names_caller)
