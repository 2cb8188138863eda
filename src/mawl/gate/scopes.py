"""`mawl.scope`, and the context items that live in a run."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from types import TracebackType
from typing import Any, get_args

from opentelemetry import context
from opentelemetry.trace import SpanKind

from mawl import semconv
from mawl._internal import clock
from mawl._internal.contextmanagers import contextmanager
from mawl._internal.diagnostics import contained
from mawl.content import register_secret, strings
from mawl.context import items
from mawl.context.actors import Actor
from mawl.context.runs import APP
from mawl.context.tasks import Task
from mawl.errors import MawlError
from mawl.gate import remote, runtime
from mawl.gate.action import Action, current, enter, leave
from mawl.gate.agents import identity
from mawl.gate.calls import Call
from mawl.gate.hosts import hosts
from mawl.gate.path import OpenCall
from mawl.policy.request import FACTS
from mawl.state import ItemKind, State, StateEntry, saved


class ScopeAction(Action[Call]):
    __slots__ = ()
    noun = "scope"

    def __init__(self, setup: runtime.Setup, task: Task, parent: Action[Any] | None) -> None:
        super().__init__(setup, Call("scope"), parent)
        self.task, self.span.run = task, task.actor.run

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
        caller = _within(here.task, caller) if isinstance(caller, Task) else here
    with acting_as(caller, received):
        yield


def _within(here: Task, caller: Task) -> Task:
    """A caller from elsewhere, held to the run that the app receives it in. An agent stays who it is."""
    ours, theirs = here.actor, caller.actor.authority
    if here.agent:
        ceilings, passes = ours.authority.ceilings + theirs.ceilings, ours.authority.passes + theirs.passes
        actor = Actor(ours.run, ours.authority._replace(ceilings=ceilings, passes=passes))
        actor.parent, actor.repeats, actor.failures, actor.tainted = (
            ours,
            ours.repeats,
            ours.failures,
            ours.tainted,
        )
    else:
        run = caller.actor.run.moved_to(ours.run.stored, clock.now(), ours.run.id)
        run.results = ours.run.results
        run.stored.update(State.add_items, caller.actor.run.stored.read().items)
        actor = Actor(run, theirs)
    if caller.actor.tainted:
        actor.taint(injected=caller.actor.injected)
    return Task(actor, {**caller.scope, **here.scope}, here.id or caller.id)


@dataclass(eq=False)
class Scope:
    """What `mawl.scope` returns."""

    _values: dict[str, object]
    _saved: str | None
    _headers: Mapping[str, Any] | None
    _stored: StateEntry | None = None
    _exits: ExitStack | None = None
    _passage: OpenCall | None = None
    _outer: Actor | None = None  # of the run around it, which reads what comes out of it

    def __enter__(self) -> Scope:
        setup = runtime.setup
        with ExitStack() as exits:
            if setup is not None:
                if self._headers is not None:
                    exits.enter_context(serving(self._headers))
                parent = current.get()
                action = ScopeAction(
                    setup, self._task(setup, parent.task if parent else Task.outermost()), parent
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
        if self._outer and self._stored and not self._outer.run.stored.key:
            _take_taint(self._outer, self._stored)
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
        if self._stored is None:
            return saved.save(State(), 0) if self._saved is None else self._saved
        return self._stored.update(saved.save, clock.now())

    def _task(self, setup: runtime.Setup, outer: Task) -> Task:
        actor, values = outer.actor, {**outer.scope, **self._values}
        if "conversation" in values:
            key = "conversation", str(values.get("tenant")), str(values["conversation"])
            if actor.run.stored.key != key:
                actor = self._in_conversation(actor, setup.store.entry(key))
        self._stored = actor.run.stored
        if self._saved is not None:
            self._stored.update(saved.restore, self._saved)
            _take_taint(actor, self._stored)
        return Task(actor, values, outer.id)

    def _in_conversation(self, outer: Actor, conversation: StateEntry) -> Actor:
        run, now, is_private = outer.run, clock.now(), outer.run.stored.key is None
        if is_private:
            conversation.update(State.add_items, run.stored.read().items)
        if outer.parent is None:  # outside any agent, it is a run of its own
            actor = Actor(run.moved_to(conversation, now, run.id), outer.authority)
            if outer.tainted:
                actor.taint(injected=outer.injected)
            self._outer = outer
            return actor
        # An agent's run joins the conversation for good: a fresh start would be a way out of its budget.
        if is_private:
            spent = conversation.read().spent(APP)
            run.allowance = {key: n + spent.of(key, now) for key, n in (run.allowance or {}).items()} or None
            conversation.update(State.add_totals, run.stored.read(), now)
            run.stored = conversation
            _take_taint(outer, conversation)
        elif runtime.enforcing():
            raise MawlError(
                "An agent's run is part of one conversation. Open the other's scope outside any agent."
            )
        return outer


def _take_taint(actor: Actor, stored: StateEntry) -> None:
    if (state := stored.read()).tainted:
        actor.taint(injected=state.injected)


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
    return Scope({name: value for name, value in named.items() if value is not None}, state, headers)


def remember(name: str, value: object, kind: ItemKind = "task") -> None:
    """Put a value in the run's context, in one of five classes.

    `public` and `workflow` are for every agent, and `public` crosses processes; `task` is for this agent
    run alone. `protected` and `secret` values may reach only the agents that the policy grants them.
    """
    if kind not in get_args(ItemKind):
        raise ValueError(f"{kind!r} is not one of {', '.join(get_args(ItemKind))}")
    action = current.get()
    if action is None:
        raise MawlError(
            "mawl.remember() needs a run: after mawl.instrument(), call it in an agent or a mawl.scope()."
        )
    if kind == "secret":
        for text in strings(value):
            register_secret(text)
    items.keep(action.task, name, value, kind)


def recall(name: str, default: Any = None) -> Any:
    """A value given to `remember`, if the current agent may see it."""
    if action := current.get():
        task = action.task
        for item in reversed(task.actor.run.stored.read().items):
            if item.name == name and items.is_visible(item, task, action.setup.withholds):
                return item.value
    return default
