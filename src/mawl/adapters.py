"""How an adapter declares itself, and how it gets installed once its framework is imported."""

from __future__ import annotations

import pkgutil
import sys
import threading
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from importlib import metadata
from importlib.machinery import PathFinder
from itertools import accumulate
from pathlib import Path
from types import ModuleType
from typing import Literal, NamedTuple

import wrapt

from mawl._internal import diagnostics
from mawl.errors import InstrumentationError, MawlError
from mawl.patching import Patcher, SeamError, release
from mawl.turns import Chat as Chat
from mawl.turns import NotRebuilt as NotRebuilt
from mawl.turns import Stores as Stores
from mawl.turns import Turn as Turn
from mawl.turns import is_a as is_a

ENTRY_POINTS = "mawl.instrumentations"


@dataclass(frozen=True)
class Hook:
    """When `module` has been imported, call `install` with a `Patcher`."""

    module: str
    install: str  # as `package.module:function`
    distribution: str
    oldest: str  # an older release is not hooked
    below: str  # the first release that is untested; it is hooked if its seams are all as expected
    exports: tuple[str, ...] = ()  # names that tell the framework from an app's own module of the same name
    also_in: str | None = None  # another distribution that ships the module, in other releases
    optional: bool = False  # a release that drops the module leaves no call unchecked
    began_then: bool = False  # a release before `oldest` has no call to check, and counts as not installed

    @property
    def package(self) -> str:
        return self.module.partition(".")[0]

    @property
    def packages(self) -> list[str]:
        """Those that the module is in, outermost first."""
        return list(accumulate(self.module.split(".")[:-1], "{}.{}".format))

    @property
    def source(self) -> metadata.Distribution | None:
        """The installed distribution. A frozen app has no metadata, and is judged by its seams alone."""
        names = filter(None, (self.distribution, self.also_in))
        return next((found for name in names for found in metadata.distributions(name=name)), None)

    @property
    def installed(self) -> str | None:
        version = source.version if (source := self.source) else None
        return None if version and self.began_then and release(version) < release(self.oldest) else version

    @property
    def versions(self) -> str:
        return f"{self.distribution}>={self.oldest},<{self.below}"

    @property
    def remedy(self) -> str:
        return f'Run pip install "{self.versions}"'

    def is_untested(self, version: str | None) -> bool:
        return version is not None and release(version) >= release(self.below)


@dataclass(frozen=True)
class Probe:
    """How `mawl doctor` proves an adapter, in a process of its own that has these `variables`.

    `attempt(tool)` has the real framework try one call named `tool.__name__`, with a scripted model.
    It calls `tool("4417")` if, and only if, that call gets through.
    """

    attempt: str  # as `package.module:function`
    variables: Mapping[str, str] = field(default_factory=dict)  # to turn off the framework's own telemetry


@dataclass(frozen=True)
class Adapter:
    """What an entry point in `mawl.instrumentations` names. Its module must not import the framework."""

    hooks: tuple[Hook, ...]
    probe: Probe | None = None
    chat: str | None = None  # a `Chat`, as `package.module:Class`, if the framework has agents
    # The pauses that a replay cannot make again: by the exception's name, what the tool has then done.
    unreplayable: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class AdapterStatus:
    state: Literal["active", "skipped", "failed"]
    reason: str


class Problem(NamedTuple):
    """Why a framework cannot be hooked."""

    cause: str
    remedy: str

    def __str__(self) -> str:
        return f"{self.cause}. {self.remedy}"


def installed_packages() -> set[str]:
    """The top-level packages of the installed frameworks that have an adapter."""
    hooks = (hook for adapter in Adapters().known.values() for hook in adapter.hooks)
    return {hook.package for hook in hooks if hook.installed}


class Adapters:
    """All adapters of this process. Import hooks cannot be withdrawn, so there is one of these, for good."""

    def __init__(self) -> None:
        self._lock = threading.RLock()  # never held while importing, which takes locks of its own
        self._known: dict[str, Adapter] | None = None
        self.broken: dict[str, Problem] = {}  # those that do not load, once `known` has been read
        self._on = self._strict = False
        self._skip: frozenset[str] = frozenset()
        self._watched: set[Hook] = set()
        self._awaited: set[tuple[Hook, str]] = set()  # packages that have an import hook waiting
        self._failed_at: dict[Hook, str] = {}  # the package whose import showed a hook's module to be missing
        self._patchers: dict[Hook, Patcher] = {}
        self._failures: dict[Hook, Problem] = {}

    @property
    def known(self) -> dict[str, Adapter]:
        if self._known is None:
            self._known = {}
            for entry in metadata.entry_points(group=ENTRY_POINTS):
                try:
                    self._known[entry.name] = entry.load()
                except Exception as error:
                    self.broken[entry.name] = Problem(
                        f"the {entry.name} adapter does not load ({_cause(error)})", "Reinstall it"
                    )
        return self._known

    def check_names(self, names: frozenset[str]) -> None:
        if unknown := names - self.known.keys() - self.broken.keys():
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
                for package in () if name in skip or hook.optional else hook.packages:
                    self._watch_package(name, hook, package)
        self._strict = strict  # only now, so that one failure does not leave the other frameworks unhooked
        for name, adapter in self.known.items():
            for hook in adapter.hooks:
                self._complain(name, self._failures.get(hook))
        for name in self.broken.keys() - skip:  # nothing says which framework it would have guarded
            self._complain(name, self.broken[name])

    def stop(self) -> None:
        self._on = False
        if self in sys.meta_path:
            sys.meta_path.remove(self)
        for hook in [*self._patchers, *self._failures]:
            self._remove(hook)

    def unhooked(self) -> dict[str, str]:
        """The imported modules that could not be hooked, and why. Far cheaper than `status`."""
        return {hook.module: why.cause for hook, why in self._failures.items()}

    def problem(self, name: str) -> Problem | None:
        """Why an adapter has failed, or is sure to."""
        hooks = self.known[name].hooks
        return next(filter(None, map(self._failures.get, hooks)), None) or _too_old(hooks[0])

    def status(self) -> dict[str, AdapterStatus]:
        known = {name: self._status(name, adapter) for name, adapter in self.known.items()}
        return known | {name: AdapterStatus("failed", str(why)) for name, why in self.broken.items()}

    def _status(self, name: str, adapter: Adapter) -> AdapterStatus:
        if not self._on or name in self._skip:
            return AdapterStatus("skipped", "named in skip=" if self._on else "mawl is off")
        installed = [hook for hook in adapter.hooks if hook.installed]
        if problem := self.problem(name):
            return AdapterStatus("failed", str(problem))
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
            version = hook.installed
            patcher = self._patchers[hook] = Patcher(version)
        try:
            problem = _too_old(hook)
            if problem is None:
                pkgutil.resolve_name(hook.install)(patcher)
        except Exception as error:
            problem = _cannot_hook(hook, _cause(error))
        if problem:
            self._fail(name, hook, problem)
        elif hook.is_untested(version):
            diagnostics.warn_once(
                f"{hook.distribution} {version} is untested: it is newer than the releases that mawl was "
                "tested on. It is hooked, since its seams are as expected. `mawl doctor` tries a denial on it"
            )

    def _watch_package(self, name: str, hook: Hook, package: str) -> None:
        if (hook, package) not in self._awaited:
            self._awaited.add((hook, package))
            wrapt.register_post_import_hook(partial(self._package_imported, name, hook, package), package)

    def _package_imported(self, name: str, hook: Hook, package: str, module: ModuleType | None) -> None:
        """A release that has moved a hook's module would never import it, and so would run unchecked.

        A namespace such as `google` is shared, so its import says nothing of the framework's use.
        """
        self._awaited.discard((hook, package))
        wanted = self._on and name not in self._skip and hook not in self._failures
        if not wanted or hook.module in sys.modules or not getattr(module, "__file__", None):
            return
        rest = hook.module.removeprefix(f"{package}.")
        if (
            not _exists(rest, module)
            and hook.is_untested(hook.installed)
            and _is_installed_copy(hook, module)
        ):
            self._failed_at[hook] = package
            self._fail(name, hook, _cannot_hook(hook, f"the module {hook.module} is missing"))

    def _fail(self, name: str, hook: Hook, problem: Problem) -> None:
        self._remove(hook)  # half of an adapter would look as if it were enforcing
        self._failures[hook] = problem
        if self._strict:
            self._watched.discard(hook)  # the import is about to fail, and its hook is spent
        if self not in sys.meta_path:
            sys.meta_path.insert(0, self)
        self._complain(name, problem)

    def find_spec(self, module: str, path: object = None, target: object = None, /) -> None:
        """An import hook fires once. An app that swallows its error must not get through on a second try."""
        for name, adapter in self.known.items():
            for hook in adapter.hooks:
                if module in (hook.module, self._failed_at.get(hook)):
                    self._complain(name, self._failures.get(hook))

    def _complain(self, name: str, problem: Problem | None) -> None:
        if problem:
            if self._strict:
                raise InstrumentationError(
                    f"The policy cannot be enforced: {problem}, or give skip=[{name!r}] or --skip {name} "
                    "to run that framework unchecked."
                )
            diagnostics.warn_once(f"the {name} adapter is off: {problem}")

    def _remove(self, hook: Hook) -> None:
        self._failures.pop(hook, None)
        if patcher := self._patchers.pop(hook, None):
            patcher.undo()


def _too_old(hook: Hook) -> Problem | None:
    version = hook.installed
    if version is None or release(version) >= release(hook.oldest):
        return None
    return _cannot_hook(hook, f"it is older than {hook.oldest}, and lacks the seams that mawl needs")


def _cannot_hook(hook: Hook, cause: str) -> Problem:
    framework = f"{hook.distribution} {hook.installed or '(version unknown)'}"
    return Problem(f"{framework} cannot be hooked: {cause}", hook.remedy)


def _cause(error: Exception) -> str:
    text = str(error) if isinstance(error, SeamError) else f"{type(error).__name__}: {error}"
    return " ".join(text.split())


def _exists(module: str, package: ModuleType | None) -> bool:
    """Whether a package has a module, found without importing anything."""
    folders = list(getattr(package, "__path__", ()))
    for part in module.split("."):
        spec = PathFinder.find_spec(part, folders)
        if spec is None:
            return False
        folders = [str(Path(folder, part)) for folder in folders]
    return True


def _is_framework(hook: Hook, module: ModuleType | None) -> bool:
    if module is None:  # which is how an app blocks an import
        return False
    return all(hasattr(module, name) for name in hook.exports) or _is_installed_copy(hook, module)


def _is_installed_copy(hook: Hook, module: ModuleType | None) -> bool:
    """Whether the module is the distribution's, and not an app's own of the same name."""
    if (source := hook.source) is None:
        return False
    places = [getattr(module, "__file__", None), *getattr(module, "__path__", ())]
    return any(Path(place).is_relative_to(str(source.locate_file(hook.package))) for place in places if place)
