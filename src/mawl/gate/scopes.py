"""`mawl.scope`, and the context items that live in a run."""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from types import TracebackType
from typing import Any, get_args

from opentelemetry import context

from mawl import semconv
from mawl.content import register_secret, strings
from mawl.contextmanagers import contextmanager
from mawl.errors import MawlError
from mawl.gate import conversations, remote, runtime
from mawl.gate.action import Action
from mawl.gate.agents import identity
from mawl.gate.calls import Call
from mawl.gate.memory import Class
from mawl.gate.tasks import Task, Workflow
from mawl.policy.request import FACTS
from mawl.policy.state import APP, Actor, Ledger


class ScopeAction(Action[Call]):
    __slots__ = ()
    noun = "scope"

    def __init__(self, setup: runtime.Setup, task: Task, parent: Action[Any] | None) -> None:
        super().__init__(setup, Call("scope"), parent)
        self.task = task
        self.recording.memory = task.workflow.memory

    def describe(self) -> None:
        self.recording.attributes.update({semconv.SCOPE_SPAN: True, **identity(self.task)})
        self.recording.attributes.pop(semconv.TASK_ID, None)

    def span_name(self) -> str:
        return semconv.SCOPE_SPAN


@contextmanager
def acting_as(task: Task | Action[Any] | None, spans: context.Context | None = None) -> Iterator[None]:
    """Run as a caller from elsewhere, with no span of its own."""
    setup = runtime.setup
    action = ScopeAction(setup, task, None) if setup and isinstance(task, Task) else task
    spans = context.get_current() if spans is None else spans
    tokens = runtime.enter(action if isinstance(action, Action) else None, spans)
    try:
        yield
    finally:
        runtime.leave(tokens)


@contextmanager
def serving(carrier: Mapping[str, Any], purpose: str = "") -> Iterator[None]:
    """Handle a request in the trace, and within the authority, that its headers or MCP `_meta` describe."""
    received, caller = remote.incoming(carrier, purpose)
    here = runtime.current.get()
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
        actor = Actor(caller.actor.run.moved_to(ours.run.ledger, time.monotonic()), theirs)
        here.workflow.memory.adopt(caller.workflow.memory)
    if caller.actor.tainted:
        actor.taint(injected=caller.actor.injected)
    return Task(actor, here.workflow, {**caller.scope, **here.scope}, here.id or caller.id)


@dataclass(eq=False)
class Scope:
    """What `mawl.scope` returns."""

    _values: dict[str, object]
    _state: str | None
    _headers: Mapping[str, Any] | None
    _ledger: Ledger | None = None
    _exits: ExitStack | None = None
    _action: ScopeAction | None = None
    _outer: Actor | None = None  # of the run around it, which reads what comes out of it

    def __enter__(self) -> Scope:
        setup = runtime.setup
        with ExitStack() as exits:
            if setup is not None:
                if self._headers is not None:
                    exits.enter_context(serving(self._headers))
                parent = runtime.current.get()
                self._action = ScopeAction(
                    setup, self._task(parent.task if parent else Task.outermost()), parent
                )
                self._action.open()
                exits.callback(self._action.deactivate, self._action.activate())
            self._exits = exits.pop_all()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        if self._exits:
            self._exits.close()
        if self._outer and self._ledger and self._ledger.tainted and not self._outer.run.ledger.conversation:
            self._outer.taint(injected=self._ledger.injected)
        if self._action:
            self._action.finish() if error is None else self._action.fail(error)

    async def __aenter__(self) -> Scope:
        return self.__enter__()

    async def __aexit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self.__exit__(kind, error, traceback)

    def save(self) -> str:
        """The taint, budgets, sums and gates so far, as JSON for a later `mawl.scope(state=...)`."""
        if self._ledger is None and self._state is not None:
            return self._state
        return conversations.save(self._ledger or Ledger(), time.monotonic())

    def _task(self, outer: Task) -> Task:
        actor, workflow, values = outer.actor, outer.workflow, {**outer.scope, **self._values}
        if "conversation" in values:
            actor, workflow = self._in_conversation(outer, values)
        self._ledger = actor.run.ledger
        if self._state is not None:
            conversations.restore(self._ledger, self._state)
            if self._ledger.tainted:
                actor.taint(injected=self._ledger.injected)
        return Task(actor, workflow, values, outer.id)

    def _in_conversation(self, outer: Task, values: Mapping[str, object]) -> tuple[Actor, Workflow]:
        ledger, memory = conversations.find(values.get("tenant"), values["conversation"])
        run, now = outer.actor.run, time.monotonic()
        if run.ledger is ledger:
            return outer.actor, outer.workflow
        if run.ledger.conversation is None:
            memory.adopt(outer.workflow.memory)
        if outer.actor.parent is None:  # outside any agent, it is a run of its own
            actor = Actor(run.moved_to(ledger, now), outer.actor.authority)
            if outer.actor.tainted:
                actor.taint(injected=outer.actor.injected)
            self._outer = outer.actor
            return actor, Workflow(memory, _id=outer.workflow.id)
        # An agent's run joins the conversation for good: a fresh start would be a way out of its budget.
        if run.ledger.conversation is None:
            spent = ledger.spent_by(APP)
            run.allowance = {key: n + spent.of(key, now) for key, n in (run.allowance or {}).items()} or None
            ledger.absorb(run.ledger, now)
            run.ledger, outer.workflow.memory = ledger, memory
            if ledger.tainted:
                outer.actor.taint(injected=ledger.injected)
        elif runtime.setup and runtime.setup.referee and runtime.setup.referee.enforcing:
            raise MawlError(
                "An agent's run is part of one conversation. Open the other's scope outside any agent."
            )
        return outer.actor, outer.workflow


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


def remember(name: str, value: object, kind: Class = "task") -> None:
    """Put a value in the run's context, in one of five classes.

    `public` and `workflow` are for every agent, and `public` crosses processes; `task` is for this agent
    run alone. `protected` and `secret` values may reach only the agents that the policy grants them.
    """
    if kind not in get_args(Class):
        raise ValueError(f"{kind!r} is not one of {', '.join(get_args(Class))}")
    action = runtime.current.get()
    if action is None:
        raise MawlError(
            "mawl.remember() needs a run: after mawl.instrument(), call it in an agent or a mawl.scope()."
        )
    if kind == "secret":
        for text in strings(value):
            register_secret(text)
    action.task.workflow.memory.keep(name, value, kind, action.task.actor, action.task.id)


def recall(name: str, default: Any = None) -> Any:
    """A value given to `remember`, if the current agent may see it."""
    if action := runtime.current.get():
        task = action.task
        for item in reversed(task.workflow.memory.items):
            if item.name == name and item.visible_to(task.actor, task.id, action.setup):
                return item.value
    return default
