"""How an adapter declares itself, and how it gets installed once its framework is imported."""

from __future__ import annotations

import pkgutil
import re
import sys
import threading
from dataclasses import dataclass
from functools import partial
from importlib import metadata
from pathlib import Path
from types import ModuleType
from typing import Literal

import wrapt

from mawl import diagnostics
from mawl.errors import InstrumentationError, MawlError
from mawl.patching import Patcher

ENTRY_POINTS = "mawl.instrumentations"


@dataclass(frozen=True)
class Hook:
    """When `module` has been imported, call `install` with a `Patcher`."""

    module: str
    install: str  # as `package.module:function`
    distribution: str
    oldest: str
    below: str  # the first version that is not supported
    exports: tuple[str, ...] = ()  # names that tell the framework from an app's own module of the same name

    @property
    def installed(self) -> str | None:
        try:
            return metadata.version(self.distribution)
        except metadata.PackageNotFoundError:
            return None

    @property
    def versions(self) -> str:
        return f"{self.distribution}>={self.oldest},<{self.below}"


@dataclass(frozen=True)
class Adapter:
    """What an entry point in `mawl.instrumentations` names. Its module must not import the framework."""

    hooks: tuple[Hook, ...]


@dataclass(frozen=True)
class AdapterStatus:
    state: Literal["active", "skipped", "failed"]
    reason: str


class Adapters:
    """All adapters of this process. Import hooks cannot be withdrawn, so there is one of these, for good."""

    def __init__(self) -> None:
        self._lock = threading.RLock()  # never held while importing, which takes locks of its own
        self._known: dict[str, Adapter] | None = None
        self._broken: dict[str, str] = {}
        self._on = self._strict = False
        self._skip: frozenset[str] = frozenset()
        self._watched: set[Hook] = set()
        self._patchers: dict[Hook, Patcher] = {}
        self._failures: dict[Hook, str] = {}

    @property
    def known(self) -> dict[str, Adapter]:
        if self._known is None:
            self._known = {}
            for entry in metadata.entry_points(group=ENTRY_POINTS):
                try:
                    self._known[entry.name] = entry.load()
                except Exception as error:
                    self._broken[entry.name] = f"the {entry.name} adapter does not load ({error!r})"
        return self._known

    def check_names(self, names: frozenset[str]) -> None:
        if unknown := names - self.known.keys() - self._broken.keys():
            raise MawlError(
                f"There is no adapter {min(unknown)!r} to skip. There are: {', '.join(self.known)}."
            )

    def start(self, skip: frozenset[str], *, strict: bool) -> None:
        """With `strict`, a framework that is imported and cannot be hooked is an error."""
        self._on, self._skip, self._strict = True, skip, False
        for name, adapter in self.known.items():
            for hook in adapter.hooks:
                if name in skip:
                    self._remove(hook)
                elif hook.module in sys.modules and hook in self._watched:
                    self._imported(name, hook, sys.modules[hook.module])
                elif hook not in self._watched:
                    self._watched.add(hook)
                    wrapt.register_post_import_hook(partial(self._imported, name, hook), hook.module)
        self._strict = strict  # only now, so that one failure does not leave the other frameworks unhooked
        for name, adapter in self.known.items():
            for hook in adapter.hooks:
                self._complain(name, self._failures.get(hook))
        for name in self._broken.keys() - skip:  # nothing says which framework it would have guarded
            self._complain(name, self._broken[name])

    def stop(self) -> None:
        self._on = False
        if self in sys.meta_path:
            sys.meta_path.remove(self)
        for hook in [*self._patchers, *self._failures]:
            self._remove(hook)

    def unhooked(self) -> dict[str, str]:
        """The imported modules that could not be hooked, and why. Far cheaper than `status`."""
        return {hook.module: why for hook, why in self._failures.items()}

    def status(self) -> dict[str, AdapterStatus]:
        known = {name: self._status(name, adapter) for name, adapter in self.known.items()}
        return known | {name: AdapterStatus("failed", why) for name, why in self._broken.items()}

    def _status(self, name: str, adapter: Adapter) -> AdapterStatus:
        if not self._on or name in self._skip:
            return AdapterStatus("skipped", "named in skip=" if self._on else "mawl is off")
        installed = [hook for hook in adapter.hooks if hook.installed]
        for hook in adapter.hooks:
            if problem := self._failures.get(hook) or _unsupported(hook):
                return AdapterStatus("failed", problem)
        if any(hook in self._patchers for hook in adapter.hooks):
            return AdapterStatus("active", "hooked")
        if installed:
            return AdapterStatus("active", f"will be hooked when {installed[0].module} is imported")
        return AdapterStatus("skipped", f"{adapter.hooks[0].distribution} is not installed")

    def _imported(self, name: str, hook: Hook, module: ModuleType | None) -> None:
        with self._lock:
            wanted = self._on and name not in self._skip and _is_framework(hook, module)
            if not wanted or hook in self._patchers or hook in self._failures:
                return
            patcher = self._patchers[hook] = Patcher()
        try:
            problem = _unsupported(hook)
            if problem is None:
                pkgutil.resolve_name(hook.install)(patcher)
        except Exception as error:
            problem = f"{hook.module} is not as mawl expects ({error!r}); {hook.versions} is supported"
        if problem:
            self._remove(hook)  # half of an adapter would look as if it were enforcing
            self._failures[hook] = problem
            if self._strict:
                self._watched.discard(hook)  # the import is about to fail, and its hook is spent
            if self not in sys.meta_path:
                sys.meta_path.insert(0, self)
            self._complain(name, self._failures.get(hook))

    def find_spec(self, module: str, path: object = None, target: object = None, /) -> None:
        """An import hook fires once. An app that swallows its error must not get through on a second try."""
        for name, adapter in self.known.items():
            for hook in adapter.hooks:
                if hook.module == module:
                    self._complain(name, self._failures.get(hook))

    def _complain(self, name: str, problem: str | None) -> None:
        if problem:
            if self._strict:
                raise InstrumentationError(
                    f"The policy cannot be enforced: {problem}. To run with that framework unchecked, "
                    f"give skip=[{name!r}] or --skip {name}."
                )
            diagnostics.warn_once(f"the {name} adapter is off: {problem}")

    def _remove(self, hook: Hook) -> None:
        self._failures.pop(hook, None)
        if patcher := self._patchers.pop(hook, None):
            patcher.undo()


def _unsupported(hook: Hook) -> str | None:
    version = hook.installed  # a frozen app has no metadata, and is judged by its patch points alone
    if version is None or _release(hook.oldest) <= _release(version) < _release(hook.below):
        return None
    return f"{hook.distribution} {version} is not supported; {hook.versions} is"


def _release(version: str) -> tuple[int, ...]:
    numbers = re.match(r"[\d.]*", version)
    return (*map(int, re.findall(r"\d+", numbers[0] if numbers else "")), 0, 0, 0)[:4]


def _is_framework(hook: Hook, module: ModuleType | None) -> bool:
    if module is None:  # which is how an app blocks an import
        return False
    if all(hasattr(module, name) for name in hook.exports):
        return True
    if hook.installed is None or not (file := getattr(module, "__file__", None)):
        return False
    home = metadata.distribution(hook.distribution).locate_file(hook.module.partition(".")[0])
    return Path(file).is_relative_to(str(home))
