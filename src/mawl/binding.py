"""Takes mawl's settings into other processes, and with `mawl.bind` the current agent too."""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Generic, ParamSpec, TypeVar

import wrapt
from opentelemetry import context

from mawl.gate import remote, runtime, scopes
from mawl.gate.action import current
from mawl.instrumentation import Settings, installation
from mawl.patching import Patcher, Proceed
from mawl.state import State, saved
from mawl.store import Command, TraceStore

P = ParamSpec("P")
T = TypeVar("T")


def bind(function: Callable[P, T]) -> Callable[P, T]:
    """A picklable callable that runs `function` as the current agent, in this trace, under this policy.

    The other process gets a copy of the run's budgets and taint. What it spends is not counted here.
    """
    return function if isinstance(function, _Bound) else _Bound(function)


class _Bound(Generic[P, T]):
    def __init__(self, function: Callable[P, T]) -> None:
        self.function, self.origin = function, os.getpid()
        self.settings = _portable(installation.launcher), _portable(installation.app)
        self.trace = remote.to_headers(context.get_current())
        self.caller = self.state = self.items = None
        if action := current.get():
            # Whoever can send a pickle can run code, so this needs no signature to be believed.
            self.caller = remote.describe(action, with_scope=True)
            self.caller.budget = action.task.actor.run.allowance or {}
            stored = action.task.actor.run.stored
            self.state = stored.update(saved.save, time.time())
            # Enough to recognise each by, in a process that is not to look it up.
            self.items = tuple(replace(item, value=None) for item in stored.read().items if item.marks)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> T:
        elsewhere = os.getpid() != self.origin
        if runtime.setup is None or (elsewhere and self.settings[1] and installation.app is None):
            installation.apply(*self.settings)
        elif elsewhere:  # a worker that has outlived a reload
            here = installation.launcher, installation.app
            policies = [settings.policy if settings else None for settings in self.settings]
            if policies != [settings.policy if settings else None for settings in here]:
                reloaded = (
                    Settings(policy).over(own or Settings())
                    for policy, own in zip(policies, here, strict=True)
                )
                installation.apply(*reloaded)
        try:
            with scopes.serving(self.trace), scopes.acting_as(self._task()):
                return self.function(*args, **kwargs)
        finally:
            installation.telemetry.flush()  # pools end their workers without warning

    def _task(self) -> Any:
        if self.caller is None or self.state is None or self.items is None:
            return None
        task = remote.stand_in(self.caller, trusted=True)
        task.actor.run.stored.update(saved.restore, self.state)
        task.actor.run.stored.update(State.add_items, self.items)
        return task


def _extend_to_spawned_children(patch: Patcher) -> None:
    """Put the launcher's settings in force in each interpreter that `multiprocessing` starts.

    Web servers start their workers that way, and so do reloaders.
    """

    def prepare(proceed: Proceed) -> dict[str, object]:
        # The child unpickles this before it imports any of the app.
        return {**proceed(), "mawl": _Launched(_portable(installation.launcher), TraceStore.command)}

    patch.intercept("multiprocessing.spawn:get_preparation_data", prepare)


@dataclass
class _Launched:
    settings: Settings | None
    command: Command | None

    def __reduce__(self) -> tuple[object, ...]:
        return launch, (self.settings, self.command)


def launch(settings: Settings | None, command: Command | None) -> None:
    """Put `mawl run`'s settings in force, here and in the processes that this one spawns."""
    TraceStore.command = command
    installation.apply(settings, None)
    wrapt.register_post_import_hook(lambda _: _extend_to_spawned_children(Patcher()), "multiprocessing.spawn")


def _portable(settings: Settings | None) -> Settings | None:
    """Without the app's own objects. With no approver, what needs approval is refused."""
    if settings is None:
        return None
    secrets: dict[str, str] | None = None if settings.secrets is None else {}
    return replace(settings, approver=None, tracer_provider=None, secrets=secrets)
