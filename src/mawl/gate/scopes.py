"""`mawl.scope`, and the context items that live in a run."""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from types import TracebackType
from typing import Any, get_args

from opentelemetry import context

from mawl import semconv
from mawl.content import register_secret, strings
from mawl.errors import MawlError
from mawl.gate import conversations, remote, runtime
from mawl.gate.action import Action
from mawl.gate.agents import identity
from mawl.gate.calls import Call
from mawl.gate.memory import Class
from mawl.gate.tasks import Task, Workflow
from mawl.policy.request import FACTS
from mawl.policy.state import Actor, Ledger, Run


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
    if caller is None and here and here.task.agent is None and not purpose:
        caller = here  # nothing came with the request, so the app's own scope stands
    with acting_as(caller, received):
        yield


@dataclass(eq=False)
class Scope:
    """What `mawl.scope` returns."""

    _values: dict[str, object]
    _state: str | None
    _headers: Mapping[str, Any] | None
    _ledger: Ledger | None = None
    _exits: ExitStack | None = None
    _action: ScopeAction | None = None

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
        if self._action:
            self._action.fail(error) if error else self._action.finish()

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
        # Inside an agent, a scope adds values and no more: a fresh ledger would be a way out of a budget.
        if "conversation" in values and "conversation" not in outer.scope and actor.parent is None:
            ledger, memory = conversations.find(values.get("tenant"), values["conversation"])
            conversations.restore(ledger, conversations.save(actor.run.ledger, time.monotonic()))
            memory.adopt(workflow.memory)
            actor = Actor(Run(ledger, allowance=actor.run.allowance), actor.authority)
            workflow = Workflow(memory, _id=workflow.id)
        self._ledger = actor.run.ledger
        if self._state is not None:
            conversations.restore(self._ledger, self._state)
            if self._ledger.tainted:
                actor.taint(injected=self._ledger.injected)
        return Task(actor, workflow, values, outer.id)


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
