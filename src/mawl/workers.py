"""How the launcher's settings reach the processes that a launched program starts."""

from __future__ import annotations

from dataclasses import dataclass

import wrapt

from mawl.installation import Settings, installation, portable
from mawl.patching import Patcher, Proceed
from mawl.store import Command, TraceStore


def _extend_to_spawned_children(patch: Patcher) -> None:
    """Put the launcher's settings in force in each interpreter that `multiprocessing` starts.

    Web servers start their workers that way, and so do reloaders.
    """

    def prepare(proceed: Proceed) -> dict[str, object]:
        # The child unpickles this before it imports any of the app.
        return {**proceed(), "mawl": _Launched(portable(installation.launcher), TraceStore.command)}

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
