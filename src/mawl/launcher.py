"""Runs an unmodified program in this process, as `python` would, with mawl already on."""

from __future__ import annotations

import importlib.util
import runpy
import sys
from dataclasses import dataclass
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType, TracebackType

from mawl.errors import MawlError

DOCUMENTS = (".yaml", ".yml", ".json")


@dataclass(frozen=True)
class Program:
    target: str  # a file, or a module's name
    arguments: tuple[str, ...]
    is_module: bool

    @classmethod
    def parse(cls, command: list[str]) -> Program:
        """From `app.py ARGS` or `-m module ARGS`, which may start with `python`, or `workflow.yaml ARGS`."""
        if command and Path(command[0]).name.rstrip("0123456789.") == "python":
            command = command[1:]
        is_module = command[:1] == ["-m"]
        if len(command) <= is_module:
            raise MawlError("Name the program to run: a Python file, or -m and a module, or a workflow.")
        target, *arguments = command[is_module:]
        if not is_module and not Path(target).exists():
            raise MawlError(f"{target}: no such {'option' if target.startswith('-') else 'file'}.")
        return cls(target, tuple(arguments), is_module)

    @property
    def command(self) -> list[str]:
        return [*(["-m"] if self.is_module else []), self.target, *self.arguments]

    @property
    def is_workflow(self) -> bool:
        return not self.is_module and self.target.lower().endswith(DOCUMENTS)

    def run(self) -> None:
        if self.is_workflow:  # found by name, as any other program is
            importlib.import_module("mawl.workflows.command").main(self.target, self.arguments)
            return
        sys.argv = [self.target, *self.arguments]
        sys.path[0:1] = [str(Path.cwd() if self.is_module else Path(self.target).resolve().parent)]
        _forget_shadowed(Path(sys.path[0]))
        if self.is_module and importlib.util.find_spec(self.target.partition(".")[0]) is None:
            raise MawlError(f"There is no module named {self.target}.")
        try:
            if self.is_module:
                runpy.run_module(self.target, run_name="__main__", alter_sys=True)
            elif self.target.endswith(".py"):
                _run_file(Path(self.target).absolute())
            else:
                runpy.run_path(self.target, run_name="__main__")
        except Exception as error:
            error.__traceback__ = _from_the_app(error.__traceback__)
            sys.excepthook(type(error), error, error.__traceback__)
            sys.exit(1)


def names_a_workflow(path: str | Path) -> bool:
    """For commands that take other documents too. One that cannot be read is left to their own loader."""
    from mawl import documents, syntax

    if not str(path).lower().endswith(DOCUMENTS):
        return False
    try:
        written = syntax.parse(documents.read_text(path)).value
    except (MawlError, syntax.Malformed):
        return False
    return isinstance(written, dict) and "agents" in written


def _forget_shadowed(folder: Path) -> None:
    """A module beside the program, such as its own `secrets.py`, comes before one that mawl has loaded."""
    loaded = {name.partition(".")[0] for name in sys.modules} - {
        "__main__",
        "mawl",
        *sys.builtin_module_names,
    }
    for top in loaded:
        found = PathFinder.find_spec(top, [str(folder)])
        ours = getattr(sys.modules.get(top), "__spec__", None)
        if found and found.origin and ours and ours.origin not in (found.origin, "frozen"):
            for name in [name for name in sys.modules if name.partition(".")[0] == top]:
                del sys.modules[name]


def _run_file(path: Path) -> None:
    """Unlike runpy, with an absolute `__file__` and a `__main__` that lasts for threads and exit handlers."""
    main = sys.modules["__main__"] = ModuleType("__main__")
    main.__file__ = str(path)
    exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(main))


def _from_the_app(traceback: TracebackType | None) -> TracebackType | None:
    while traceback and traceback.tb_frame.f_globals.get("__name__") in (__name__, "runpy"):
        traceback = traceback.tb_next
    return traceback
