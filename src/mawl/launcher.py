"""Runs an unmodified program in this process, as `python` would, with mawl already on."""

from __future__ import annotations

import importlib.util
import runpy
import shutil
import sys
import sysconfig
from contextlib import suppress
from dataclasses import dataclass
from importlib import metadata
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType, TracebackType
from typing import Literal

from mawl.errors import InstrumentationError, MawlError

DOCUMENTS = (".yaml", ".yml", ".json")


@dataclass(frozen=True)
class Program:
    target: str  # a file, a module's name or a console script's name
    arguments: tuple[str, ...]
    kind: Literal["file", "module", "script"]

    @classmethod
    def parse(cls, command: list[str]) -> Program:
        """From `[python] app.py`, `[python] -m module`, `uvicorn` or `workflow.yaml`, with arguments."""
        after_python = bool(command) and Path(command[0]).name.rstrip("0123456789.") == "python"
        command = command[after_python:]
        is_module = command[:1] == ["-m"]
        if len(command) <= is_module:
            raise MawlError(
                "Name the program to run: a Python file, -m and a module, a console script, or a workflow."
            )
        target, *arguments = command[is_module:]
        if is_module:
            return cls(target, tuple(arguments), "module")
        path = Path(target)
        if path.is_file() or (path / "__main__.py").is_file():
            return cls(target, tuple(arguments), "file")
        if path.name == target and not after_python and (_entry_point(target) or _script_file(target)):
            return cls(target, tuple(arguments), "script")
        raise MawlError(_not_a_program(target))

    @property
    def command(self) -> list[str]:
        return [*(["-m"] if self.kind == "module" else []), self.target, *self.arguments]

    @property
    def is_workflow(self) -> bool:
        return self.kind == "file" and self.target.lower().endswith(DOCUMENTS)

    def run(self) -> None:
        if self.is_workflow:  # found by name, as any other program is
            importlib.import_module("mawl.workflows.command").main(self.target, self.arguments)
            return
        sys.argv = [self.target, *self.arguments]
        sys.path[0:1] = [str(Path(self.target).resolve().parent if self.kind == "file" else Path.cwd())]
        _forget_shadowed(Path(sys.path[0]))
        if self.kind == "module" and importlib.util.find_spec(self.target.partition(".")[0]) is None:
            raise MawlError(f"There is no module named {self.target}.")
        try:
            self._execute()
        except InstrumentationError:
            raise  # no fault of the program's, so it gets one line and no traceback
        except Exception as error:
            error.with_traceback(_from_the_app(error.__traceback__))
            sys.excepthook(type(error), error, error.__traceback__)
            sys.exit(1)

    def _execute(self) -> None:
        if self.kind == "module":
            runpy.run_module(self.target, run_name="__main__", alter_sys=True)
        elif self.kind == "script":
            _run_script(self.target)
        elif self.target.endswith(".py"):
            _run_file(Path(self.target).absolute())
        else:
            runpy.run_path(self.target, run_name="__main__")


def _entry_point(name: str) -> metadata.EntryPoint | None:
    return next(iter(metadata.entry_points(group="console_scripts", name=name)), None)


def _script_file(name: str) -> Path | None:
    """The Python script of this name among the environment's commands."""
    path = Path(sysconfig.get_path("scripts"), name)
    with suppress(OSError), path.open("rb") as file:
        # Where the interpreter's path is too long for one line, installers name it on the second.
        if (head := file.readline(4096)).startswith(b"#!") and b"python" in head + file.readline(4096):
            return path
    return None


def _run_script(name: str) -> None:
    """By its file if it has one, since reloaders and worker processes start `sys.argv[0]` again."""
    if path := _script_file(name):
        sys.argv[0] = str(path)
        _run_file(path)
    elif entry := _entry_point(name):
        sys.exit(entry.load()())


def _not_a_program(target: str) -> str:
    if target.startswith("-"):
        return f"{target}: no such option."
    if Path(target).is_dir():
        return f"{target} is a folder with no __main__.py."
    if Path(target).name != target or target.endswith((".py", *DOCUMENTS)):
        return f"{target}: no such file."
    if found := shutil.which(target):
        return (
            f"{found} is not a Python script of mawl's environment, {sys.prefix}. mawl runs a program in "
            "its own process, so the two must be installed together."
        )
    return f"{target}: no such file or console script."


def names_a_workflow(path: str | Path) -> bool:
    """For commands that take other documents too. One that cannot be read is left to their own loader."""
    from mawl._internal import documents, syntax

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
