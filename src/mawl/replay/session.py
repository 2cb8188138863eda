"""Turning a replay on and off."""

from __future__ import annotations

import asyncio
import os
import sys
import threading
from collections import ChainMap
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any
from weakref import WeakSet

import wrapt

from mawl import gate
from mawl._internal.contextmanagers import contextmanager
from mawl.errors import InstrumentationError, MawlError
from mawl.gate import interceptors
from mawl.gate.action import Action
from mawl.installation import Settings, installation
from mawl.instrumentation import load_policy
from mawl.replay import sources
from mawl.replay.matching import Normalizer
from mawl.replay.modes import MODES
from mawl.replay.player import UNGATED_REMEDY, Halted, Player, Stopped
from mawl.replay.records import title
from mawl.replay.results import Diverged, Replay
from mawl.replay.sources import Recording
from mawl.report.phrases import clean
from mawl.state import Address

# Import hooks fire once, so a framework that failed would be imported again with nobody looking.
_unhookable: dict[str, str] = {}


@contextmanager
def replaying(
    run_or_path: str | os.PathLike[str],
    mode: str = "exact",
    *,
    ignore: Iterable[str] = (),
    allow_side_effects: Iterable[str] = (),
    model: str | None = None,
) -> Iterator[Replay]:
    """Replay a recorded run over the code in the `with` block, in every thread of this process.

    Args:
        run_or_path: A trace file, `last`, `conversation:ID`, the id of a run in the local store, or
            a run in Jaeger or Tempo, as `mawl.traces.resolve` takes it.
        mode: "exact", "model-rerun" or "tool-rerun".
        ignore: Field names and regular expressions, for values that differ from run to run.
        allow_side_effects: The tools that may really run, though they are not declared read-only.
        model: The model to ask in place of the app's own, under "model-rerun".

    Raises:
        Diverged: On leaving the block, if the code did not do what was recorded.
        MawlError: The trace cannot be replayed, or a framework in use cannot be hooked.
    """
    with playing(prepare(sources.load(run_or_path), mode, ignore, allow_side_effects, model)) as replay:
        yield replay


@contextmanager
def playing(player: Player) -> Iterator[Replay]:
    guard, earlier, workers = Guard(), installation.launcher, _workers()
    raised: BaseException | None = None
    with gate.intercepting(player), gate.intercepting(guard):
        try:
            guard.start(earlier or (Settings() if installation.app else _from_the_environment()))
            yield player.result
        except (Exception, Halted, BaseExceptionGroup) as error:
            raised = error
        finally:
            player.close()
            guard.stop()
            actions, app = list(player.matches), installation.app
            unfinished = not player.result.ok or not all(action.ended for action in actions)
            if unfinished and _workers() - workers:
                interceptors.installed += (_LateCalls(actions),)
                app = app or Settings()  # the gate has to stay on, to refuse them
            installation.apply(earlier, app)
    guard.verdict()
    if not player.result.ok:
        raise Diverged(player.result) from (None if player.result.divergence else raised)
    if raised:
        raise raised


def prepare(
    recording: Recording, mode: str, ignore: Iterable[str], allowed: Iterable[str], model: str | None
) -> Player:
    known = next((name for name in MODES if name == mode), None)
    if known is None:
        raise MawlError(f"The mode of a replay is one of {', '.join(MODES)}, not {mode!r}.")
    if model and mode != "model-rerun":
        raise MawlError(f"Another model needs the mode model-rerun: {mode} asks no model.")
    if any(isinstance(other, Player) for other in interceptors.installed):
        raise MawlError("A replay is already running in this process.")
    allowed = frozenset(_listed(allowed))
    if ungated := sorted({name for record in recording.records for name in record.ungated} - allowed):
        raise MawlError(
            f"The recorded model asked for {clean(', '.join(ungated))}, which did not pass the gate, so a "
            f"replay would really run it. {UNGATED_REMEDY}"
        )
    _refuse_unreplayable(recording, allowed if mode == "tool-rerun" else ())
    return Player(
        recording, known, Normalizer(_listed(ignore), recording.records[0].call.version), allowed, model
    )


def _refuse_unreplayable(recording: Recording, rerun: Collection[str]) -> None:
    pauses = ChainMap(*(dict(adapter.unreplayable) for adapter in installation.adapters.known.values()))
    for call in (record.call for record in recording.records if record.call.name not in rerun):
        for _, name in call.error.classes if call.error else ():
            if name in pauses:
                raise MawlError(
                    f"The {title(call)} {pauses[name]}, which a recording does not hold. If it may really "
                    f"run, use tool-rerun with --allow-side-effect {clean(call.name)}, and have your program "
                    "or a function of your own answer it."
                )


def _listed(names: Iterable[str]) -> Iterable[str]:
    return [names] if isinstance(names, str) else names


def _from_the_environment() -> Settings:
    """What the app's own `instrument()` would have read, had it come first."""
    out = os.environ.get("MAWL_OUT")
    return Settings(
        load_policy(os.environ.get("MAWL_POLICY") or None), out=Path(out).absolute() if out else None
    )


class Guard(gate.Interceptor):
    """Keeps every framework hooked, whatever the app asks of `instrument()`. One that cannot be is fatal."""

    def __init__(self) -> None:
        self._problem: str | None = None
        self._on = True

    def start(self, settings: Settings) -> None:
        """As the launcher, whose settings the app cannot take back."""
        installation.apply(
            Settings(capture="replay", state=Address.private()).over(settings), installation.app
        )
        for adapter in installation.adapters.known.values():
            for hook in adapter.hooks:
                if hook.module not in sys.modules:
                    wrapt.register_post_import_hook(lambda _: self._check(), hook.module)

    def stop(self) -> None:
        self._on = False

    def reconfigured(self) -> None:
        if self._on:
            installation.adapters.start(frozenset(), strict=False)
            self._check()

    def arrived(self, action: Action[Any], call: gate.Call) -> None:
        if self._problem:
            raise Halted(self._problem)
        self._check()  # under an enforcing policy the import fails before our own hook is reached

    def verdict(self) -> None:
        if self._problem:
            raise InstrumentationError(
                f"A replay could not hold back side effects: {self._problem}."
            ) from None

    def _check(self) -> None:
        if not self._on:
            return
        _unhookable.update(installation.adapters.unhooked())
        for module, why in _unhookable.items():
            if module in sys.modules:
                self._problem = why
                raise Halted(why)  # no `except Exception` around an import may hide it


class _LateCalls(gate.Interceptor):
    """Refuses whatever a replay's agents go on to ask, from threads and tasks that have outlived it."""

    def __init__(self, actions: Iterable[Action[Any]]) -> None:
        self._left = WeakSet(actions)

    def arrived(self, action: Action[Any], call: gate.Call) -> None:
        self.before(action)

    def before(self, action: Action[Any]) -> None:
        if not self._left:
            interceptors.installed = tuple(other for other in interceptors.installed if other is not self)
        around: Action[Any] | None = action
        while around and around not in self._left:
            around = around.parent
        if around:
            raise Stopped("The replay has ended.")


def _workers() -> set[object]:
    workers: set[object] = set(threading.enumerate())
    with suppress(RuntimeError):  # no event loop is running
        workers |= asyncio.all_tasks()
    return workers
