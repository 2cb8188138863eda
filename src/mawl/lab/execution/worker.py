"""A process that forks one child for each run, having imported the libraries that earlier runs did.

It takes requests over a socket. When that closes, because the lab has ended or been killed, it ends its
run and exits.
"""

from __future__ import annotations

import ctypes
import functools
import gc
import importlib
import json
import os
import select
import shutil
import signal
import sys
import tempfile
import threading
import time
from contextlib import ExitStack, suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import msgspec

from mawl._internal import diagnostics
from mawl.content import Capture
from mawl.installation import installation
from mawl.lab.dependencies import library_of, spec_of
from mawl.lab.execution import child
from mawl.lab.execution.working_folder import PREFIX, WorkingFolder
from mawl.lab.jobs import Limit, RunOutcome, RunRequest

MAX_OUTPUT = 16 * 2**20
_KEPT_STDERR = 16_000  # characters, from its end
_IDLE = 300  # seconds after which a worker that was left on a cluster goes
_GRACE = 1.0  # seconds that a hung run gets to end its spans
_TICK = 0.004
_SLOW_TICK = 0.05  # where the system wakes the worker as the run ends
_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36

Notes = list[tuple[str, Any, Any]]

# Known before the first run, which would otherwise import them for the worker to import once more.
_OF_ANY_WORKFLOW: Notes = [("import", ["mawl.workflows.command", "mawl.workflows.execution.crew"], None)]


class WorkerReply(msgspec.Struct):
    outcome: RunOutcome  # its libraries have no versions yet
    trace: bytes
    files: dict[bytes, bytes]  # that the run wrote in its working folder


def main(last: ExitStack) -> None:
    """The arguments are the number of a socket, and `warm` if it is to import ahead.

    It returns only in a forked child, which then exits as any Python program does, and closes `last`.
    """
    leave = os._exit  # before a library that is imported ahead can patch it
    line, warm = Connection(int(sys.argv[1])), "warm" in sys.argv[2:]
    os.set_inheritable(line.fileno(), False)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's `&` leaves it ignored
    _ask_linux(_PR_SET_CHILD_SUBREAPER, 1)  # a run's orphans, in whatever session, become this one's children
    installation.adapters.start(frozenset(), strict=False)
    _warm_the_gate()
    notes: Notes = []
    folder = None
    with suppress(EOFError, ConnectionError), ExitStack() as cleanup:
        while line.poll(_IDLE):
            request = msgspec.msgpack.decode(line.recv_bytes(), type=RunRequest)
            if folder is None:  # all of a worker's runs have the same one
                folder = WorkingFolder(request.cwd, request.unread)
                cleanup.callback(folder.remove)
            folder.enter()
            notes = notes or (_OF_ANY_WORKFLOW if request.inputs.is_workflow else [])
            if warm and not _import_ahead(notes, request):
                line.send_bytes(b"")
                break
            # A TemporaryDirectory would be removed by the child's exit handlers.
            scratch = Path(tempfile.mkdtemp(prefix=PREFIX)).resolve()
            with ExitStack() as after_run:
                after_run.callback(shutil.rmtree, scratch, ignore_errors=True)
                if (pid := _fork(scratch, line)) == 0:
                    cleanup.pop_all()
                    after_run.pop_all()
                    child.run(request, scratch, folder.root, last)
                    return
                reply, notes = _supervise(pid, request, scratch, folder, line)
            line.send_bytes(msgspec.msgpack.encode(reply))
    leave(0)


def _warm_the_gate() -> None:
    """What mawl puts off until it is needed would otherwise count towards a run's latency."""
    Capture("content").json(b'{"token": "a://b"}')
    diagnostics.logger()
    importlib.import_module("mawl.policy.enforcer")


def _import_ahead(notes: Notes, request: RunRequest) -> bool:
    """Import what the last run did, under the variables that it had set. False if a fork is then unsafe."""
    command = request.inputs.command
    own = command[1].partition(".")[0] if command[0] == "-m" else None  # the system itself, installed
    before: dict[str, str | None] = {}
    for kind, subject, value in notes:
        if kind == "set" and os.environ.get(subject) != value:
            before.setdefault(subject, os.environ.get(subject))
            _set(subject, value)
        for name in subject if kind == "import" else ():
            if name.partition(".")[0] != own:
                with suppress(Exception, SystemExit):  # the run will meet the error itself
                    importlib.import_module(name)
    for name, value in before.items():
        _set(name, value)
    gc.freeze()  # or each child's collector would touch, and so copy, every page
    return threading.active_count() == 1 and installation.app is None


def _ask_linux(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0)))


def _set(name: str, value: str | None) -> None:
    if value is None:
        os.environ.pop(name, None)
    else:
        os.environ[name] = value


def _fork(scratch: Path, line: Connection) -> int:
    for name in (child.TRACE, child.NOTES, child.STDOUT, child.STDERR):
        (scratch / name).touch()
    if (pid := os.fork()) == 0:
        line.close()
        os.setpgid(0, 0)
        _ask_linux(_PR_SET_PDEATHSIG, signal.SIGKILL)
    return pid


def _supervise(
    pid: int, request: RunRequest, scratch: Path, folder: WorkingFolder, line: Connection
) -> tuple[WorkerReply, Notes]:
    started = time.monotonic()
    try:
        with suppress(OSError):  # whichever of the two comes first makes the group
            os.setpgid(pid, pid)
        code, exceeded = _wait(pid, started + request.timeout, scratch, line)
        if exceeded == "time":
            os.kill(pid, signal.SIGINT)
            _wait(pid, time.monotonic() + _GRACE, scratch, line)
    finally:
        _end_all(pid)
    seconds, files = time.monotonic() - started, folder.collect()
    notes: Notes = [json.loads(note) for note in (scratch / child.NOTES).read_bytes().split(b"\n")[:-1]]
    written = {path for kind, path, _ in notes if kind == "wrote"}
    reads = [(p, d) for kind, p, d in notes if kind == "read" or (kind == "given" and p not in written)]
    libraries = _libraries(len(sys.modules)) | {name for kind, name, _ in notes if kind == "library"}
    outcome = RunOutcome(
        exit_code=code,
        exceeded=exceeded,
        timeout=request.timeout,
        seconds=seconds,
        stdout=_read(scratch / child.STDOUT, folder, MAX_OUTPUT).decode(errors="replace"),
        stderr=_read(scratch / child.STDERR, folder, MAX_OUTPUT).decode(errors="replace")[-_KEPT_STDERR:],
        reads={
            _portable(path, request.cwd): digest for path, digest in sorted(dict(reversed(reads)).items())
        },
        libraries=dict.fromkeys(sorted(filter(None, libraries)), ""),
        applied=sorted({index for kind, index, why in notes if kind == "change" and why is None}),
        unapplied={index: why for kind, index, why in notes if kind == "change" and why},
        wrote_too_much=files is None,
    )
    return WorkerReply(outcome, _read(scratch / child.TRACE, folder), files or {}), notes


@functools.cache
def _libraries(_count: int) -> frozenset[str | None]:
    """Those that every fork starts with. They are looked for again when the count of modules has changed."""
    return frozenset(
        library_of(spec.origin or "") for spec in map(spec_of, sys.modules.copy().values()) if spec
    )


def _wait(pid: int, deadline: float, scratch: Path, line: Connection) -> tuple[int, Limit | None]:
    watched, tick = [line.fileno()], _TICK
    with ExitStack() as held:
        with suppress(AttributeError, OSError):  # only Linux has it
            watched, tick = [*watched, os.pidfd_open(pid)], _SLOW_TICK
            held.callback(os.close, watched[-1])
        while not (ended := os.waitpid(pid, os.WNOHANG))[0]:
            if time.monotonic() > deadline:
                return 128 + signal.SIGKILL, "time"
            if _has_said_too_much(scratch):
                return 128 + signal.SIGKILL, "output"
            if line.fileno() in select.select(watched, [], [], tick)[0]:
                raise EOFError
    code = os.waitstatus_to_exitcode(ended[1])
    return 128 - code if code < 0 else code, "output" if _has_said_too_much(scratch) else None


def _has_said_too_much(scratch: Path) -> bool:
    return any((scratch / name).stat().st_size > MAX_OUTPUT for name in (child.STDOUT, child.STDERR))


def _end_all(pid: int) -> None:
    """The run's group, and on Linux whatever has left it, as MCP servers do."""
    with suppress(ProcessLookupError, PermissionError):  # macOS says the latter of zombies
        os.killpg(pid, signal.SIGKILL)
    with suppress(ChildProcessError):
        while True:
            if not os.waitpid(-1, os.WNOHANG)[0]:
                for orphan in _children():
                    os.kill(orphan, signal.SIGKILL)
                time.sleep(_TICK)


def _children() -> list[int]:
    found = []
    for status in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):  # it has ended meanwhile
            if int(status.read_bytes().rpartition(b")")[2].split()[1]) == os.getpid():
                found.append(int(status.parent.name))
    return found


def _portable(path: str, cwd: str) -> str:
    """From the working folder if it is anywhere near, so that a project can move with its cache."""
    return path if os.path.commonpath([path, cwd]) == os.sep else os.path.relpath(path, cwd)


def _read(path: Path, folder: WorkingFolder, most: int = -1) -> bytes:
    """With real paths in place of the copy's, or equal runs would differ by the worker that made them."""
    with path.open("rb") as file:
        return file.read(most).replace(os.fsencode(folder.root), b"")
