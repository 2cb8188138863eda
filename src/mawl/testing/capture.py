"""Tracing one test in this process, beside whatever its app asks of `mawl.instrument()`."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

from mawl.content import Level
from mawl.errors import MawlError
from mawl.gate import interceptors
from mawl.installation import Settings, installation
from mawl.instrumentation import load_policy
from mawl.policy import Policy
from mawl.replay import Diverged, Replay, replaying
from mawl.state import Address
from mawl.testing.assertions import Expect
from mawl.testing.child import read_back
from mawl.testing.faults import Fault, injecting
from mawl.testing.observed import Observed

LENIENCE = "If that is intended, write"


def held(replay: Replay, *, strict: bool) -> bool:
    """A fix often takes a call away, which only a strict replay minds. No replay may add one."""
    return replay.ok if strict else not (replay.divergence or replay.refused)


class Capture(Expect):
    """Assertions on what has been traced so far. Leaving it takes back its own settings, and no others."""

    def __init__(self, trace: Path, folder: Path) -> None:
        """Relative paths start from `folder`."""
        super().__init__(self._read)
        self.trace, self._folder = trace, folder
        self._policy: Policy | None = None
        self._settings, self._replaying = ExitStack(), ExitStack()
        self._strict = True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._settings:
            self.conclude(None)  # still on only if the test never ran, and then it has no verdict

    def start(
        self,
        *,
        policy: Policy | str | os.PathLike[str] | None = None,
        faults: Iterable[Fault | Mapping[str, Any]] = (),
        seed: int = 0,
        capture: Level = "replay",
    ) -> None:
        """As a launcher, so that the app's own calls of `instrument()` add to these settings."""
        launcher, app = installation.launcher, installation.app
        self._policy = load_policy(self._folder / policy if isinstance(policy, str | os.PathLike) else policy)
        if self._policy and launcher and launcher.policy:
            raise MawlError("A test cannot replace the policy that `mawl run` was given.")
        checked = [Fault.model_validate(fault) for fault in faults]
        # Under a launcher `instrument()` does not read these variables, so they are read for it.
        inherited = _from_the_environment() if launcher is None and app is None else None
        ours = Settings(self._policy, out=self.trace, capture=capture, state=Address.private())
        installation.apply(ours.over(launcher or Settings()), app or inherited)
        self._settings.callback(_restore, launcher, inherited, interceptors.installed)
        if checked:
            self._settings.enter_context(injecting(checked, seed))

    def replay(
        self, recording: str | os.PathLike[str], mode: str = "exact", *, strict: bool = True, **options: Any
    ) -> None:
        self._strict = strict
        self._replaying.enter_context(replaying(self._folder / recording, mode, **options))

    def conclude(self, raised: BaseException | None) -> BaseException | None:
        """End the replay. Returns what the test should fail with, if not with what it `raised`."""
        try:
            if raised is None:
                self._replaying.close()
            else:
                self._replaying.__exit__(type(raised), raised, raised.__traceback__)
        except Diverged as diverged:
            if held(diverged.replay, strict=self._strict):
                return None
            if held(diverged.replay, strict=False):
                diverged.add_note(f"{LENIENCE} strict=False.")
            return diverged.with_traceback(None)
        except MawlError as error:
            return error
        return None

    def _read(self) -> Observed:
        runs, damage = read_back(self.trace)
        return Observed(runs, self._policy, damage)


def _restore(launcher: Settings | None, inherited: Settings | None, found: tuple[object, ...]) -> None:
    # A replay that left agents running has left an interceptor to refuse them, which needs the gate on.
    unused = installation.app is inherited and interceptors.installed == found
    installation.apply(launcher, None if unused else installation.app)


def _from_the_environment() -> Settings:
    out = os.environ.get("MAWL_OUT")
    policy = load_policy(os.environ.get("MAWL_POLICY") or None)
    return Settings(policy, out=Path(out).expanduser().resolve() if out else None)
