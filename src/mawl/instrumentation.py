"""`mawl.instrument()`: turning the gate on, changing its settings, and turning it off."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, fields, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import wrapt

from mawl.adapters import Adapters, AdapterStatus
from mawl.content import Capture, Level, Redaction, level_from_environment
from mawl.export import Telemetry
from mawl.gate import conversations, runtime, threads
from mawl.patching import Patcher

if TYPE_CHECKING:
    from opentelemetry.trace import TracerProvider

    from mawl.gate.approval import Approver
    from mawl.policy import Policy
    from mawl.policy.referee import Referee

Secrets = Mapping[str, str] | Callable[[str], str | None]


@dataclass(frozen=True)
class Settings:
    """`None` stands for "not given"."""

    policy: Policy | None = None
    out: Path | None = None
    endpoint: str | None = None
    capture: Level | None = None
    approver: Approver | None = None
    tracer_provider: TracerProvider | None = None
    skip: frozenset[str] | None = None
    secrets: Secrets | None = None
    redaction: Redaction | None = None
    max_content_bytes: int | None = None
    beside: tuple[Policy, ...] | None = None  # a launcher's further policies; a call must pass them all

    def over(self, earlier: Settings) -> Settings:
        given = {f.name: value for f in fields(self) if (value := getattr(self, f.name)) is not None}
        return replace(earlier, **given)


class Instrumentation:
    """What `instrument()` returns. As a context manager, it puts back the settings that it found."""

    def __init__(self, earlier: Settings | None) -> None:
        self._earlier = earlier

    @property
    def adapters(self) -> dict[str, AdapterStatus]:
        """Each adapter's state, with the reason."""
        return installation.adapters.status()

    @property
    def active(self) -> dict[str, str]:
        return self._in_state("active")

    @property
    def skipped(self) -> dict[str, str]:
        return self._in_state("skipped")

    @property
    def failed(self) -> dict[str, str]:
        return self._in_state("failed")

    def _in_state(self, state: str) -> dict[str, str]:
        return {name: status.reason for name, status in self.adapters.items() if status.state == state}

    def __repr__(self) -> str:
        return f"Instrumentation(active={list(self.active)}, skipped={self.skipped}, failed={self.failed})"

    def __enter__(self) -> Instrumentation:
        return self

    def __exit__(self, *_: object) -> None:
        installation.apply(installation.launcher, self._earlier)


class Installation:
    """The one set-up of this process, made of the launcher's settings and the app's own."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.launcher: Settings | None = None
        self.app: Settings | None = None
        self.adapters = Adapters()
        self.telemetry = Telemetry()
        self._threads: Patcher | None = None

    def apply(self, launcher: Settings | None, app: Settings | None) -> None:
        with self.lock:
            if launcher is None and app is None:
                self._stop()
            else:
                self._start(launcher or Settings(), app or Settings())
            self.launcher, self.app = launcher, app

    def _start(self, launcher: Settings, app: Settings) -> None:
        # Whoever launches a program outranks it: their flags hold, and it cannot unhook their policy.
        settings = launcher.over(app)
        imposed = [policy for policy in (launcher.policy, *(launcher.beside or ())) if policy]
        skip = (launcher.skip or frozenset()) | (frozenset() if imposed else app.skip or frozenset())
        self.adapters.check_names(skip)
        capture = Capture(
            settings.capture or level_from_environment() or "none",
            max_bytes=65536 if settings.max_content_bytes is None else settings.max_content_bytes,
            redaction=settings.redaction,
        )
        referee = self._referee([*imposed, app.policy] if app.policy else imposed)
        try:
            self.adapters.start(skip, strict=referee is not None and referee.enforcing)
            self.telemetry.configure(
                out=settings.out,
                endpoint=settings.endpoint,
                tracer_provider=settings.tracer_provider,
                capture=capture,
                also=(app.out, app.endpoint),
            )
        except BaseException:
            if runtime.setup is None:
                self._stop()
            raise
        secrets = os.environ if settings.secrets is None else settings.secrets
        lookup = secrets.get if isinstance(secrets, Mapping) else secrets
        runtime.setup = runtime.Setup(self.telemetry, capture, referee, settings.approver, lookup)
        self._follow_threads()

    @staticmethod
    def _referee(policies: list[Policy]) -> Referee | None:
        if not policies:
            return None
        current = runtime.setup and runtime.setup.referee
        if current and [engine.policy for engine in current.engines] == policies:
            return current  # and with it, the state of its circuit breakers
        from mawl.policy.referee import Referee

        return Referee(policies)

    def _follow_threads(self) -> None:
        if self._threads is None:
            patcher = self._threads = Patcher()
            threads.install(patcher)

            def on_import(install: Callable[..., None], _: object) -> None:
                from mawl.binding import bind

                if self._threads is patcher:
                    install(patcher, bind)

            for module, install in (
                ("multiprocessing.pool", threads.install_for_pools),
                ("concurrent.futures.process", threads.install_for_executors),
            ):
                wrapt.register_post_import_hook(partial(on_import, install), module)

    def _stop(self) -> None:
        runtime.setup = None
        self.adapters.stop()
        if self._threads:
            self._threads.undo()
            self._threads = None
        self.telemetry.close()
        conversations.forget_all()


installation = Installation()
if sys.platform != "win32":
    os.register_at_fork(after_in_child=lambda: setattr(installation, "lock", threading.RLock()))


def load_policy(policy: Policy | str | os.PathLike[str] | None) -> Policy | None:
    if policy is None:
        return None
    from mawl.policy import Policy, load

    if isinstance(policy, Policy):
        return policy
    if isinstance(policy, str | os.PathLike):
        return load(policy)
    raise TypeError(f"policy must be a path or a mawl.Policy, not a {type(policy).__name__}.")


def instrument(
    policy: Policy | str | os.PathLike[str] | None = None,
    out: str | os.PathLike[str] | None = None,
    endpoint: str | None = None,
    capture: Level | None = None,
    approver: Approver | None = None,
    tracer_provider: TracerProvider | None = None,
    *,
    skip: Iterable[str] | None = None,
    secrets: Secrets | None = None,
    redaction: Redaction | None = None,
    max_content_bytes: int | None = None,
) -> Instrumentation:
    """Trace this process's agents, and hold them to a policy.

    Call it again to change settings or reload the policy. What a later call leaves out keeps its value.

    Args:
        policy: A policy, or its file. Default: MAWL_POLICY. With none, every call is allowed.
        out: A file to append OTLP JSON Lines to. Default: MAWL_OUT.
        endpoint: An OTLP base URL. The standard OTEL_EXPORTER_OTLP_* variables work too.
        capture: "none", "content" (redacted, capped) or "replay" (redacted, whole). Default: MAWL_CAPTURE.
        approver: A sync or async callable that answers for `approve` rules.
        tracer_provider: The provider to use in place of the global one.
        skip: Adapters to leave off.
        secrets: Where `secret://NAME` is looked up: a mapping or a function. Default: the environment.
        redaction: Patterns to redact, or to spare, besides the built-in ones.
        max_content_bytes: The cap on each value at the "content" level. Default: 64 KiB.
    """
    if runtime.reimporting.get():
        return Instrumentation(installation.app)
    with installation.lock:
        earlier = installation.app
        if earlier is None and installation.launcher is None:
            policy = (os.environ.get("MAWL_POLICY") or None) if policy is None else policy
            out = out or os.environ.get("MAWL_OUT")
        given = Settings(
            policy=load_policy(policy),
            out=Path(out).expanduser().resolve() if out else None,
            endpoint=endpoint,
            capture=capture,
            approver=approver,
            tracer_provider=tracer_provider,
            skip=None if skip is None else frozenset([skip] if isinstance(skip, str) else skip),
            secrets=secrets,
            redaction=redaction,
            max_content_bytes=max_content_bytes,
        )
        installation.apply(installation.launcher, given.over(earlier or Settings()))
    return Instrumentation(earlier)


def uninstrument() -> None:
    """Flush, and undo `instrument()`. What `mawl run` has set up stays in force."""
    installation.apply(installation.launcher, None)


def flush(timeout: float = 5.0) -> bool:
    """Deliver the spans that have ended, as a serverless handler must. Returns False if it cannot."""
    return installation.telemetry.flush(timeout)
