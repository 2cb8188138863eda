"""Records the files that a run reads and the libraries that it imports, for the cache to check."""

from __future__ import annotations

import functools
import hashlib
import importlib.util
import inspect
import itertools
import os
import site
import sys
import sysconfig
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from importlib import metadata
from importlib.machinery import ModuleSpec
from pathlib import Path
from typing import Any

import mawl
import mawl_instrumentations

_MACHINE = ("/dev/", "/etc/", "/proc/", "/run/", "/sys/", "/usr/lib/", "/usr/share/")
_OURS = tuple(folder + os.sep for folder in (*mawl.__path__, *mawl_instrumentations.__path__))
_NEIGHBOURS = 2000  # files beside a script that another process runs
_CLOCK_TICK = 0.02  # seconds by which a file's time may lag

Note = Callable[..., None]


def digest(path: str) -> str | None:
    """The digest of a file's bytes, or of the names in a folder. None if the path is neither."""
    try:
        if Path(path).is_dir():
            names = sorted(entry.name for entry in Path(path).iterdir() if _is_visible(entry.name))
            return hashlib.sha256(os.fsencode("/".join(names))).hexdigest()
        if not Path(path).is_file():  # reading a pipe would wait, and take what the system is to get
            return None
        with Path(path).open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except (OSError, ValueError):
        return None


def library_of(path: str) -> str | None:
    """The top-level module that a file of Python's, of an installed package or of mawl's belongs to."""
    if path.startswith(_OURS):
        return "mawl"
    for root in _library_roots():
        if path.startswith(root):
            return path[len(root) :].partition(os.sep)[0].partition(".")[0]
    return None


def spec_of(module: object) -> ModuleSpec | None:
    """A module's spec, read without triggering the import of a lazy module."""
    spec = inspect.getattr_static(module, "__spec__", None)
    return spec if isinstance(spec, ModuleSpec) and spec.origin else None


@functools.cache
def _library_roots() -> list[str]:
    folders = {*site.getsitepackages(), site.getusersitepackages()}
    folders |= set(map(sysconfig.get_path, ("stdlib", "platstdlib")))
    folders |= set(map(os.path.realpath, folders))
    return sorted((folder + os.sep for folder in folders), key=len, reverse=True)


class Versions:
    """The installed distributions behind each top-level module, looked up once."""

    def __init__(self) -> None:
        self._known: dict[str, str] = {}

    @functools.cached_property
    def _distributions(self) -> dict[str, list[str]]:
        return dict(metadata.packages_distributions())

    def __getitem__(self, module: str) -> str:
        if module not in self._known:
            names = sorted(set(self._distributions.get(module, ())))
            known = _own_code() if module == "mawl" else ", ".join(map(_release, names))
            self._known[module] = known
        return self._known[module]


def _release(name: str) -> str:
    """What is installed from git or a folder keeps one version over many changes, so its files count too."""
    found = metadata.distribution(name)
    if found.read_text("direct_url.json") is None:
        return f"{name} {found.version}"
    # Its scripts and its metadata name the places that it was installed from and to.
    files = (f for f in found.files or () if f.parts[0] != ".." and not f.parts[0].endswith(".dist-info"))
    return f"{name} {found.version} {_joined(f'{f} {f.hash.value}' for f in files if f.hash)}"


def _own_code() -> str:
    """From the files themselves, since an editable install lists none."""
    files = ((path, folder) for folder in _OURS for path in Path(folder).rglob("*"))
    named = ((path, path.relative_to(folder)) for path, folder in files if path.is_file())
    return _joined(f"{name} {digest(str(path))}" for path, name in named if all(map(_is_visible, name.parts)))


def _joined(lines: Iterable[str]) -> str:
    return hashlib.sha256(os.fsencode("\n".join(sorted(lines)))).hexdigest()[:16]


class Watcher:
    """An audit hook. It notes each thing at once, so that a run that is killed has left its notes."""

    def __init__(self, note: Note, scratch: str, root: str, unread: Iterable[str]) -> None:
        self._note, self._root, self._started = note, root, time.time()
        self._ignored = (*_MACHINE, scratch + os.sep, sys.executable)
        self._unread = set(map(Path, unread))
        self._seen: set[tuple[str, str]] = set()
        self._busy = threading.local()

    def __call__(self, event: str, args: tuple[Any, ...]) -> None:
        handler = _HANDLERS.get(event)
        if handler is None or getattr(self._busy, "on", False):
            return
        self._busy.on = True
        try:
            with suppress(OSError, ValueError, TypeError):  # the call itself is about to say what is wrong
                handler(self, *args)
        finally:
            self._busy.on = False

    def _open(self, path: Any, _mode: object, flags: int) -> None:
        if isinstance(path, int) or flags & os.O_DIRECTORY:
            return
        name = os.fsdecode(path)
        if name.endswith(".pyc") and "__pycache__" in name:
            name = importlib.util.source_from_cache(name)
        if flags & os.O_WRONLY or flags & (os.O_TRUNC | os.O_EXCL | os.O_APPEND):
            if (
                not flags & os.O_TRUNC
                and Path(name).resolve().is_relative_to(self._root)
                and Path(name).exists()
            ):
                self._found("read", name)  # the run's copy goes on from what the real file holds
            self._found("wrote", name)
        elif not Path(name).is_dir():
            self._found("read", name)

    def _list(self, path: Any) -> None:
        caller = sys._getframe(2).f_globals.get("__name__", "")
        if not isinstance(path, int) and "importlib" not in caller:  # each import looks through sys.path
            self._found("read", os.fsdecode(path or "."))

    def _connect(self, database: Any) -> None:
        self._found("read", os.fsdecode(database).removeprefix("file:").partition("?")[0] or ":memory:")

    def _start(self, _program: object, words: Any, cwd: Any, _env: object) -> None:
        """Another process is out of sight, so it is taken to read its arguments and all beside its script."""
        folder = Path(os.fsdecode(cwd or "."))
        words = [words] if isinstance(words, str | bytes | os.PathLike) else words
        words = [os.fsdecode(word) for word in words]
        for word in {*words, *" ".join(words).split()}:
            module = word.partition(".")[0] if "-m" in words else word
            for path in (folder / word, folder / f"{module}.py", folder / module / "__init__.py"):
                with suppress(OSError):  # most words are no paths
                    if path.is_file() and self._found("given", str(path)) and path.suffix == ".py":
                        for other in itertools.islice(self._below(path.resolve().parent), _NEIGHBOURS):
                            self._found("given", str(other))

    def _shell(self, command: Any) -> None:
        self._start(None, command, None, None)

    def _below(self, folder: Path) -> Iterator[Path]:
        for path in sorted(folder.iterdir()):
            if (
                Path(str(path).removeprefix(self._root)) in self._unread
                or not _is_visible(path.name)
                or path.stem == "README"
            ):
                continue
            if not path.is_dir():
                yield path
            elif not (path.is_symlink() or path.name == "node_modules" or (path / "pyvenv.cfg").exists()):
                yield from self._below(path)

    def _found(self, how: str, name: str) -> bool:
        """Whether it is a file of the system's own, not seen before in this way."""
        used = os.path.normpath(Path.cwd() / name)
        path = used.removeprefix(self._root) or os.sep
        if (library := library_of(path + os.sep)) is not None:
            how, path = "library", library
        elif path.startswith(self._ignored):
            return False
        if (how, path) in self._seen or ("wrote", path) in self._seen:
            return False
        self._seen.add((how, path))
        self._note(how, path, self._digest(used, path) if how in ("read", "given") else None)
        return how != "library"

    def _digest(self, used: str, real: str) -> str | None:
        """Of the run's copy, since the real file may be edited meanwhile, unless the run has changed that."""
        as_copied = Path(used).is_file() and Path(used).stat().st_mtime < self._started - _CLOCK_TICK
        return digest(used if as_copied else real)


_HANDLERS: dict[str, Callable[..., None]] = {
    "open": Watcher._open,
    "os.listdir": Watcher._list,
    "os.scandir": Watcher._list,
    "os.system": Watcher._shell,
    "sqlite3.connect": Watcher._connect,
    "subprocess.Popen": Watcher._start,
}


def _is_visible(name: str) -> bool:
    return not name.startswith(".") and name != "__pycache__"
