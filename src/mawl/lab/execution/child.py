"""The forked process of one run: sets up tracing and overlays, then runs the program."""

from __future__ import annotations

import json
import os
import sys
import tempfile
import traceback
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from mawl.errors import MawlError
from mawl.installation import Settings
from mawl.lab.dependencies import Watcher, library_of, spec_of
from mawl.lab.jobs import RunRequest
from mawl.lab.overlays import overlaying
from mawl.launcher import Program
from mawl.policy import Policy
from mawl.testing.child_setup import run_program, start_tracing

TRACE, NOTES, STDOUT, STDERR = "trace.jsonl", "notes.jsonl", "stdout", "stderr"
_LONGEST_VARIABLE = 100_000  # with one much longer, Linux starts no further process

_held = ExitStack()  # never closed: the program's threads and exit handlers are under the overlays too


def run(request: RunRequest, scratch: Path, root: str, last: ExitStack) -> None:
    """Runs the program. Python then joins its threads, calls its exit handlers, and closes `last`.

    `root` is that of its `WorkingFolder`.
    """
    _redirect(request.inputs.stdin, scratch)
    notes = _Notes(scratch / NOTES)
    code = _exit_code(request, scratch, root, notes)
    last.callback(os._exit, code)  # before Python frees every object, which takes longer than most runs

    @last.callback
    def finish() -> None:
        notes.imports()
        for stream in (sys.stdout, sys.stderr):
            stream.flush()


class _Notes:
    """Lines for the worker to read when the run has ended, in whatever way."""

    def __init__(self, path: Path) -> None:
        self._file = path.open("ab", buffering=0)
        self._modules = set(sys.modules)
        self._pid = os.getpid()

    def __call__(self, *note: object) -> None:
        with suppress(OSError):  # the program has closed what it inherited
            self._file.write(json.dumps(note).encode() + b"\n")

    def imports(self) -> None:
        """The libraries' modules that are new since the last call, for the worker to import ahead."""
        new = {name: module for name, module in sys.modules.copy().items() if name not in self._modules}
        self._modules.update(new)
        specs = [spec for name, module in new.items() if (spec := spec_of(module)) and spec.name == name]
        self("import", [spec.name for spec in specs if library_of(spec.origin or "")], None)

    def watch_environment(self, event: str, args: tuple[Any, ...]) -> None:
        """A program may set a variable for a library to read as it is imported, so the order matters."""
        if event in ("os.putenv", "os.unsetenv") and os.getpid() == self._pid and not _importing_a_library():
            self.imports()
            self("set", os.fsdecode(args[0]), os.fsdecode(args[1]) if args[1:] else None)


def _importing_a_library() -> bool:
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    nearest = next((frame for frame in frames if frame.f_code.co_name == "<module>"), None)
    return nearest is not None and library_of(nearest.f_code.co_filename) is not None


def _redirect(stdin: str, scratch: Path) -> None:
    (scratch / "stdin").write_text(stdin, "utf-8", "replace")
    appending = os.O_WRONLY | os.O_APPEND | os.O_CREAT
    for number, (name, flags) in enumerate(
        [("stdin", os.O_RDONLY), (STDOUT, appending), (STDERR, appending)]
    ):
        opened = os.open(scratch / name, flags)
        os.dup2(opened, number)
        os.close(opened)


def _exit_code(request: RunRequest, scratch: Path, root: str, notes: _Notes) -> int:
    try:
        run_program(_prepare(request, scratch, root, notes))
    except SystemExit as leaving:
        if leaving.code is None or isinstance(leaving.code, int):
            return (leaving.code or 0) & 0xFF
        print(leaving.code, file=sys.stderr)
        return 1
    except MawlError as error:
        print(f"mawl: {error}", file=sys.stderr)
        return 2
    except BaseException as error:  # for a run that hung, this shows where
        sys.excepthook(type(error), error, error.__traceback__)
        return 1
    return 0


def _prepare(request: RunRequest, scratch: Path, root: str, notes: _Notes) -> Program:
    inputs, command = request.inputs, list(request.inputs.command)
    for number, patch in enumerate(inputs.patches):
        (path := scratch / f"patch-{number}.json").write_text(json.dumps(patch))
        command += ["--patch", str(path)]
    (temporary := scratch / "tmp").mkdir()
    tempfile.tempdir = None
    item = (
        inputs.item
        if len(inputs.item) < _LONGEST_VARIABLE
        else json.dumps({**json.loads(inputs.item), "input": None})
    )
    os.environ.update(MAWL_LAB_ITEM=item, MAWL_LAB_SEED=str(inputs.seed), TMPDIR=str(temporary))
    if numbers := sys.modules.get("numpy.random"):
        numbers.seed()  # unlike `random`, it would give every fork the same numbers
    sys.dont_write_bytecode = True  # nothing is left among the system's files
    sys.addaudithook(Watcher(notes, str(scratch), root, request.unread))
    sys.addaudithook(notes.watch_environment)

    # Whole content, but without the recording for replay, which doubles a short run's cost.
    settings = Settings(out=scratch / TRACE, capture="content", max_content_bytes=sys.maxsize)
    start_tracing(settings, more=map(Policy.model_validate, inputs.policies))
    if inputs.changes:
        _held.enter_context(
            overlaying(inputs.changes, inputs.seed, lambda index, why: notes("change", index, why))
        )
    return Program.parse(command)
