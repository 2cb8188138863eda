"""A lab's folder: its experiment, and the files and functions that the experiment names."""

from __future__ import annotations

import importlib.util
import os
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

from mawl._internal import documents
from mawl._internal.suggestions import nearest, suggest
from mawl._internal.syntax import Location
from mawl.errors import MawlError
from mawl.lab.dependencies import library_of
from mawl.lab.jobs import INLINE
from mawl.lab.spec import datasets
from mawl.lab.spec.datasets import Item
from mawl.lab.spec.discovery import EXPERIMENT, default_name
from mawl.lab.spec.overrides import override
from mawl.lab.spec.schema import Dataset, Experiment, Overlay, OverlayFile, Stack
from mawl.policy import Policy
from mawl.policy import load as load_policy


@dataclass(frozen=True)
class Layer:
    """An overlay whose name is settled and whose policy has been read."""

    name: str
    overlay: Overlay
    policy: Policy | None
    place: str  # file:line


class Lab:
    def __init__(self, path: str | os.PathLike[str], overrides: Iterable[str] = ()) -> None:
        given = Path(path).expanduser()
        self.file = given / EXPERIMENT if given.is_dir() else given
        self._document = documents.read(self.file, Experiment, spelling=True)
        self.experiment = self._document.value
        for assignment in overrides:
            self.experiment = override(self.experiment, assignment)
        self.folder = self.file.resolve().parent
        self.name = self.experiment.name or default_name(self.folder)
        self.own_files = {self.file.resolve()}  # those that describe the experiment, and not the system
        self._overlays: dict[Path, Layer] = {}
        self._items: dict[Path, list[Item]] = {}
        self._modules: dict[Path, ModuleType] = {}
        for name, folder in self.experiment.libraries.items():
            if not (self.folder / Path(folder).expanduser()).is_dir():
                raise MawlError(f"{self.place('libraries', name)}: there is no folder {folder}")

    def place(self, *at: str | int) -> str:
        return f"{self.file}:{self._document.line(at)}"

    def expand(self, written: str) -> str:
        """A path from the lab's folder for `name:path`, and anything else as it is."""
        library, colon, rest = written.partition(":")
        if colon and library in self.experiment.libraries:
            return os.path.relpath(
                self.folder / Path(self.experiment.libraries[library]).expanduser() / rest, self.folder
            )
        return written

    def path(self, written: str, place: str, beside: Path | None = None) -> Path:
        """An existing file or folder. `beside` is the file that names it, if that is not the experiment."""
        expanded = self.expand(written)
        base = beside.parent if beside and expanded == written else self.file.parent
        path = base / Path(expanded).expanduser()
        if os.path.exists(path):  # noqa: PTH110 - it raises for no name, however long
            return path
        library, colon, _ = written.partition(":")
        if colon and expanded == written:
            known = self.experiment.libraries
            advice = suggest(library, known) if known else "name it under `libraries`"
            raise MawlError(f"{place}: there is no library {library!r}; {advice}")
        others = [other.name for other in path.parent.glob("*")] if os.path.isdir(path.parent) else []  # noqa: PTH112
        near = nearest(path.name, others)
        raise MawlError(f"{place}: {written} does not exist{f'; did you mean {near!r}?' if near else ''}")

    def items(self, dataset: Dataset, at: Location) -> list[Item]:
        if dataset.path is None:
            lines = [
                max(self._document.line((*at, *key, n)) for key in ((), ("items",)))
                for n in range(len(dataset.items or ()))
            ]
            return datasets.items_of(self.file, list(zip(lines, dataset.items or (), strict=True)))[
                : dataset.limit
            ]
        path = self.path(dataset.path, self.place(*at))
        if path not in self._items:
            self._items[path] = datasets.read(path)
            self.own_files.add(path.resolve())
        return self._items[path][: dataset.limit]

    def layers(self, stack: Stack, place: str, beside: Path | None = None) -> list[Layer]:
        return [
            self._overlay_file(self.path(entry, place, beside))
            if isinstance(entry, str)
            else self._layer(entry, INLINE, place, beside)
            for entry in stack
        ]

    def function(self, written: str, place: str) -> Callable[..., Any]:
        """From `FILE.py:FUNCTION`. Call it, and the function, under `running_its_code`."""
        file, _, name = written.rpartition(":")
        path = self.path(file, place).resolve()
        if path not in self._modules:
            self.own_files.add(path)
            spec = importlib.util.spec_from_file_location(f"mawl_lab_{len(self._modules)}_{path.stem}", path)
            if not (spec and spec.loader):
                raise MawlError(f"{place}: {file} is not a Python file")
            self._modules[path] = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
            sys.path.insert(0, str(path.parent))
            with errors_located_at(file):
                spec.loader.exec_module(self._modules[path])
        functions = {key: value for key, value in vars(self._modules[path]).items() if callable(value)}
        if name not in functions:
            near = nearest(name, functions)
            raise MawlError(
                f"{place}: {file} has no function {name!r}{f'; did you mean {near!r}?' if near else ''}"
            )
        return functions[name]  # type: ignore[no-any-return]

    @contextmanager
    def running_its_code(self) -> Iterator[None]:
        """Its modules may import their neighbours, print only to stderr, and leave nothing behind."""
        path, modules, writes = sys.path[:], set(sys.modules), sys.dont_write_bytecode
        sys.dont_write_bytecode = True
        try:
            with redirect_stdout(sys.stderr):
                yield
        finally:
            folders = tuple(str(file.parent) + os.sep for file in self._modules)
            for name in set(sys.modules) - modules:
                file = getattr(sys.modules[name], "__dict__", {}).get("__file__") or ""
                if file.startswith(folders) and not library_of(file):
                    del sys.modules[name]
            sys.path[:], sys.dont_write_bytecode = path, writes

    def _overlay_file(self, path: Path) -> Layer:
        if path not in self._overlays:
            overlay = documents.read(path, OverlayFile, spelling=True).value
            self._overlays[path] = self._layer(overlay, path.stem, str(path), path)
            self.own_files.add(path.resolve())
        return self._overlays[path]

    def _layer(self, overlay: Overlay, name: str, place: str, beside: Path | None) -> Layer:
        policy = overlay.policy
        if isinstance(policy, str):
            path = self.path(policy, place, beside)
            self.own_files.add(path.resolve())
            policy = load_policy(path)
        return Layer(overlay.name or name, overlay, policy, place)


class OwnCodeError(MawlError):
    """What a lab's own code raised, and where. The exception's message is apart, as it may quote a run."""

    def __init__(self, where: str, message: str) -> None:
        super().__init__(f"{where}: {message}")
        self.where, self.message = where, message


@contextmanager
def errors_located_at(what: str) -> Iterator[None]:
    """Turn an error in a lab's own code into one line that says where it is."""
    try:
        yield
    except OwnCodeError as error:
        raise OwnCodeError(f"{what}: {error.where}", error.message) from None
    except MawlError as error:
        raise MawlError(f"{what}: {error}") from None
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        own = [frame for frame in frames if Path(frame.filename).is_file() and not library_of(frame.filename)]
        where = f"{own[-1].filename}:{own[-1].lineno}: " if own else ""
        raise OwnCodeError(f"{where}{what} raised {type(error).__name__}", str(error)) from error
