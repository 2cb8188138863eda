"""`mawl.instrument()`: turning the gate on, changing its settings, and turning it off."""

from __future__ import annotations

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from mawl.adapters import AdapterStatus
from mawl.content import Level, Redaction
from mawl.errors import MawlError

if TYPE_CHECKING:
    from opentelemetry.trace import TracerProvider

    from mawl.approvals import Approver
    from mawl.policy import Policy
    from mawl.policy.watch import PolicyFile

from mawl.gate import runtime
from mawl.installation import Secrets, Settings, installation
from mawl.state import Address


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


def load_policy(policy: Policy | str | os.PathLike[str] | None) -> Policy | None:
    if policy is None:
        return None
    from mawl.policy import Policy, load

    if isinstance(policy, Policy):
        return policy
    if isinstance(policy, str | os.PathLike):
        return load(policy)
    raise TypeError(f"policy must be a path or a mawl.Policy, not a {type(policy).__name__}.")


def policy_file(policy: object) -> PolicyFile | None:
    """Call it before the policy is loaded, so that a change in between is noticed."""
    if isinstance(policy, str | os.PathLike):
        from mawl.policy.watch import PolicyFile

        with suppress(MawlError, OSError, RuntimeError):  # loading it says why
            path = Path(policy).expanduser().absolute()
            return PolicyFile.read(path) if path.is_file() else None  # a pipe can be read only once
    return None


def instrument(
    policy: Policy | str | os.PathLike[str] | None = None,
    out: str | os.PathLike[str] | None = None,
    endpoint: str | None = None,
    capture: Level | None = None,
    approver: Approver | Literal["queue"] | None = None,
    tracer_provider: TracerProvider | None = None,
    *,
    skip: Iterable[str] | None = None,
    secrets: Secrets | None = None,
    redaction: Redaction | None = None,
    max_content_bytes: int | None = None,
    state_url: str | None = None,
    watch: bool | None = None,
) -> Instrumentation:
    """Trace this process's agents, and hold them to a policy.

    Call it again to change settings or reload the policy. What a later call leaves out keeps its value.
    Nothing is patched twice, and a policy that does not load raises `PolicyError` and changes nothing.

    Args:
        policy: A policy, or its file. Default: MAWL_POLICY. With none, every call is allowed.
        out: A file to append OTLP JSON Lines to. Default: MAWL_OUT.
        endpoint: An OTLP base URL. The standard OTEL_EXPORTER_OTLP_* variables work too.
        capture: "none", "content" (redacted, capped) or "replay" (redacted, whole). Default: MAWL_CAPTURE.
        approver: A sync or async callable that answers for `approve` rules, or "queue" to hold calls in the
            state store, for `mawl approvals` and the page of `mawl serve`.
        tracer_provider: The provider to use in place of the global one.
        skip: Adapters to leave off.
        secrets: Where `secret://NAME` is looked up: a mapping or a function. Default: the environment.
        redaction: Patterns to redact, or to spare, besides the built-in ones.
        max_content_bytes: The cap on each value at the "content" level. Default: 64 KiB.
        state_url: Where totals and other state are kept: `sqlite:///PATH`, `redis://...`, `rediss://...` or
            `memory`. Default: MAWL_STATE_URL, or else SQLite in the local store.
        watch: Reload the policy's file when it changes. Whoever can write it can then change the policy.
    """
    if isinstance(approver, str) and approver != "queue":
        raise MawlError(f'approver must be a function or "queue", not {approver!r}.')
    if runtime.reimporting.get():
        return Instrumentation(installation.app)
    with installation.lock:
        earlier = installation.app
        if earlier is None and installation.launcher is None:
            policy = (os.environ.get("MAWL_POLICY") or None) if policy is None else policy
            out = out or os.environ.get("MAWL_OUT")
        given = Settings(
            policy_file=policy_file(policy),
            policy=load_policy(policy),
            watch=watch,
            out=Path(out).expanduser().resolve() if out else None,
            endpoint=endpoint,
            capture=capture,
            approver=approver,
            tracer_provider=tracer_provider,
            skip=None if skip is None else frozenset([skip] if isinstance(skip, str) else skip),
            secrets=secrets,
            redaction=redaction,
            max_content_bytes=max_content_bytes,
            state=None if state_url is None else Address.parse(str(state_url)),
        )
        given = given.over(earlier or Settings())
        if watch and not given.policy_file and installation.launcher is None:
            raise MawlError("watch=True needs a policy that is read from a file.")
        installation.apply(installation.launcher, given)
    return Instrumentation(earlier)


def uninstrument() -> None:
    """Flush, and undo `instrument()`. What `mawl run` has set up stays in force."""
    installation.apply(installation.launcher, None)


def flush(timeout: float = 5.0) -> bool:
    """Deliver ended spans and waiting state, as a serverless handler must. Returns False if it cannot."""
    return installation.flush(timeout)
