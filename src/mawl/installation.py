"""The settings in force in this process, and how they reach the processes that it starts."""

from __future__ import annotations

import atexit
import os
import sys
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Generic, Literal, ParamSpec, TypeVar

import wrapt

from mawl._internal import diagnostics
from mawl.adapters import Adapters
from mawl.content import Capture, Level, Redaction, level_from_environment
from mawl.errors import MawlError
from mawl.export import Telemetry
from mawl.gate import interceptors, runtime, threads
from mawl.gate.current import current
from mawl.operating import Operating
from mawl.patching import Patcher
from mawl.state import Address, StateStore
from mawl.state.addresses import LocalStore
from mawl.state.memory import MemoryStore

if TYPE_CHECKING:
    from opentelemetry.trace import TracerProvider

    from mawl.approvals import Approver
    from mawl.policy import Policy
    from mawl.policy.enforcer import Enforcer
    from mawl.policy.watch import PolicyFile, Watcher

P = ParamSpec("P")
T = TypeVar("T")
Secrets = Mapping[str, str] | Callable[[str], str | None]


@dataclass(frozen=True)
class Settings:
    """`None` stands for "not given"."""

    policy: Policy | None = None
    out: Path | None = None
    endpoint: str | None = None
    capture: Level | None = None
    approver: Approver | Literal["queue"] | None = None
    tracer_provider: TracerProvider | None = None
    skip: frozenset[str] | None = None
    secrets: Secrets | None = None
    redaction: Redaction | None = None
    max_content_bytes: int | None = None
    state: Address | None = None
    beside: tuple[Policy, ...] | None = None  # a launcher's further policies; a call must pass them all
    policy_file: PolicyFile | None = None  # that `policy` was read from
    watch: bool | None = None

    def over(self, earlier: Settings) -> Settings:
        given = {f.name: value for f in fields(self) if (value := getattr(self, f.name)) is not None}
        if self.policy:
            given["policy_file"] = self.policy_file
        return replace(earlier, **given)


class Installation:
    """The one set-up of this process, made of the launcher's settings and the app's own."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.launcher: Settings | None = None
        self.app: Settings | None = None
        self.adapters = Adapters()
        self.telemetry = Telemetry()
        self.operating = Operating()
        self.address: Address | None = None  # of the state store in force
        self._default_address: Address | None = None  # kept, since the app may change folder
        self._stores: dict[Address | None, StateStore] = {}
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
        address = settings.state or self._default_address or Address.default()
        enforcer = self._enforcer([*imposed, app.policy] if app.policy else imposed, address)
        try:
            approver = self.operating.queue(address) if settings.approver == "queue" else settings.approver
            self.adapters.start(skip, strict=enforcer is not None and enforcer.enforcing)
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
        self.address = address if enforcer else None
        self._default_address = self._default_address if settings.state else address
        store = self.store_at(self.address)
        pollers = [self.operating.watch(self._reload)] if launcher.watch or app.watch else []
        if enforcer and enforcer.enforcing and address.kind != "memory":
            pollers.append(self.operating.follow_stops(enforcer, address))
        runtime.setup = runtime.Setup(self.telemetry, capture, enforcer, approver, lookup, store, pollers)
        for interceptor in interceptors.installed:
            interceptor.reconfigured()
        self._follow_threads()

    def store_at(self, address: Address | None) -> StateStore:
        """With no policy there is no address, and only recent conversations are kept, for their spans."""
        with self.lock:
            if address not in self._stores:
                self._stores[address] = address.open() if address else MemoryStore(most=10_000)
            return self._stores[address]

    def flush(self, timeout: float = 5.0) -> bool:
        written = [store.flush() for store in list(self._stores.values())]
        return self.telemetry.flush(timeout) and all(written)

    def _enforcer(self, policies: list[Policy], address: Address) -> Enforcer | None:
        if not policies:
            return None
        earlier, store = runtime.setup and runtime.setup.enforcer, self.store_at(address)
        if earlier and earlier.store is store and [engine.policy for engine in earlier.engines] == policies:
            return earlier  # with all that it has compiled
        from mawl.policy.enforcer import Enforcer

        diagnostics.logger()  # imported now, since the first denial may come on an event loop
        enforcer = Enforcer(policies, store)
        if enforcer.needs.per and isinstance(store, LocalStore):
            store.require()
        return enforcer

    def _reload(self, watcher: Watcher) -> None:
        """Put changed policies in force. The launcher's file is watched only if the launcher says so."""
        for side, asked in ("launcher", [self.launcher]), ("app", [self.launcher, self.app]):
            settings = getattr(self, side)
            if not (settings and settings.policy_file and any(one and one.watch for one in asked)):
                continue
            if found := watcher.changed(settings.policy_file):
                policy, file = found
                with self.lock:
                    if getattr(self, side) is settings:
                        reloaded = {side: replace(settings, policy=policy, policy_file=file)}
                        try:
                            self.apply(**{"launcher": self.launcher, "app": self.app} | reloaded)
                        except MawlError as error:
                            watcher.reject(file, error)
                        else:
                            diagnostics.logger().warning("mawl has reloaded a policy", file=str(file.path))

    def _follow_threads(self) -> None:
        if self._threads is None:
            patcher = self._threads = Patcher()
            threads.install(patcher)
            if hasattr(os, "fork"):
                patcher.wrap("os:fork", _fork)

            def on_import(install: Callable[..., None], _: object) -> None:
                if self._threads is patcher:
                    install(patcher, bind)

            for module, install in (
                ("multiprocessing.pool", threads.install_for_pools),
                ("concurrent.futures.process", threads.install_for_executors),
                ("multiprocessing.process", threads.install_for_processes),
                ("anyio.to_process", threads.install_for_anyio),
            ):
                wrapt.register_post_import_hook(partial(on_import, install), module)

    def _stop(self) -> None:
        runtime.setup = None
        self.operating.close()
        self.adapters.stop()
        if self._threads:
            self._threads.undo()
            self._threads = None
        self.telemetry.close()
        for store in self._stores.values():
            store.close()
        self._stores, self.address, self._default_address = {}, None, None


def _fork(wrapped: Callable[[], int], _: object, args: object, kwargs: object) -> int:
    """A child that is forked in a run keeps its agent, and what it spends must count."""
    if action := current.get():
        from mawl.gate.portable import share

        with diagnostics.contained("sharing a run with a child process"):
            share(action)
            action.setup.store.flush()
    return wrapped()


installation = Installation()
atexit.register(installation.operating.close_queues)
if sys.platform != "win32":
    os.register_at_fork(after_in_child=lambda: setattr(installation, "lock", threading.RLock()))


def bind(function: Callable[P, T]) -> Callable[P, T]:
    """A picklable callable that runs `function` as the current agent, in this trace, under this policy.

    What the other process spends counts here too, through the state store. A new interpreter has no approver
    but the queue, and no `secrets=` source, so calls that need one are denied there. A spawned process that
    mawl does not follow has, without this, only the launcher's settings and no agent.
    """
    return function if isinstance(function, _Bound) else _Bound(function)


class _Bound(Generic[P, T]):
    def __init__(self, function: Callable[P, T]) -> None:
        from mawl.gate.portable import PortableAgent

        self.function, self.origin, self.agent = function, os.getpid(), PortableAgent()
        self.address = installation.address
        self.settings = portable(installation.launcher), portable(installation.app)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> T:
        elsewhere = os.getpid() != self.origin
        if runtime.setup is None or (elsewhere and self.settings[1] and installation.app is None):
            installation.apply(*self.settings)
        elif elsewhere:  # a worker that has outlived a reload
            here = installation.launcher, installation.app
            policies = [settings.policy if settings else None for settings in self.settings]
            if policies != [settings.policy if settings else None for settings in here]:
                files = [settings.policy_file if settings else None for settings in self.settings]
                reloaded = (
                    Settings(policy, policy_file=file).over(own or Settings())
                    for policy, file, own in zip(policies, files, here, strict=True)
                )
                installation.apply(*reloaded)
        try:
            with self.agent.active(installation.store_at(self.address)):
                return self.function(*args, **kwargs)
        finally:
            installation.flush()  # pools end their workers without warning


def portable(settings: Settings | None) -> Settings | None:
    """Without the app's own objects. With no approver but the queue, what needs approval is refused."""
    if settings is None:
        return None
    secrets: dict[str, str] | None = None if settings.secrets is None else {}
    approver = settings.approver if settings.approver == "queue" else None
    return replace(settings, approver=approver, tracer_provider=None, secrets=secrets)
