"""Run a program in a process of its own, traced, and read back what it did."""

from __future__ import annotations

import atexit
import os
import sys
import tempfile
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from mawl.errors import MawlError
from mawl.installation import Settings
from mawl.launcher import Program
from mawl.replay import Diverged, Replay, session, sources
from mawl.replay.agent import AgentReplay
from mawl.replay.player import Halted
from mawl.sandbox.process import Launch, supervise
from mawl.testing.child_setup import ALWAYS_SAMPLED, PYTHON, run_program, start_tracing
from mawl.traces import Reader, Run, TraceError

if TYPE_CHECKING:
    from mawl.testing.faults import Fault

MAX_OUTPUT = 64 * 2**20


@dataclass(frozen=True)
class Replaying:
    """The arguments of `mawl.replay.replaying`."""

    recording: str
    mode: str = "exact"
    ignore: tuple[str, ...] = ()
    allow_side_effects: tuple[str, ...] = ()
    model: str | None = None


@dataclass(frozen=True)
class Finished:
    exit_code: int  # 128 + N after signal N
    stdout: str
    stderr: str
    timed_out: bool
    runs: list[Run]  # in order of starting; empty if no agent, tool or model was seen
    replay: Replay | None  # None if none was asked for, or the process died before it could say
    damage: str | None = None  # what could not be read of the trace


@dataclass(frozen=True)
class _Request:
    program: Program | str
    trace: str
    policy: str | None
    faults: list[dict[str, Any]]
    seed: int
    replay: Replaying | None


@dataclass
class _Response:
    error: str | None = None  # why the program could not be started
    replay: Replay | None = None


def run_child(
    program: Program | str,
    trace: Path,
    *,
    policy: Path | None = None,
    faults: Sequence[Fault] = (),
    seed: int = 0,
    replay: Replaying | None = None,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
    stdin: str = "",
    timeout: float = 300,
) -> Finished:
    """The spans replace `trace`, with their content. When this returns, the process group has ended.

    A `program` that is text names an agent, which gets the turns of `replay`.
    `env` is added to this process's environment. Paths in `program` and `replay` are read from `cwd`.
    A policy, recording or module that cannot be loaded raises `MawlError`.
    """
    trace = trace.absolute()
    try:
        trace.parent.mkdir(parents=True, exist_ok=True)
        trace.write_bytes(b"")
    except OSError as error:
        raise MawlError(f"cannot write {trace}: {error.strerror}") from None
    written = [fault.model_dump(mode="json", by_alias=True, exclude_unset=True) for fault in faults]
    request = _Request(program, str(trace), str(policy.absolute()) if policy else None, written, seed, replay)
    environment = {**os.environ, **(env or {}), **ALWAYS_SAMPLED}
    with tempfile.TemporaryDirectory(prefix="mawl-") as folder:
        Path(folder, "request").write_bytes(msgspec.json.encode(request))
        Path(folder, "response").write_bytes(msgspec.json.encode(_Response()))
        argv = [*PYTHON, f"from {__name__} import _main; _main()", folder]
        launch = Launch(argv, environment, str(cwd or Path.cwd()), isolated=False)
        ended = supervise(launch, stdin, timeout, MAX_OUTPUT, threading.Event())
        response = msgspec.json.decode(Path(folder, "response").read_bytes(), type=_Response)
    if response.error:
        raise MawlError(response.error)
    if ended.exceeded == "output":
        name = program if isinstance(program, str) else program.target
        raise MawlError(f"{name} was stopped for printing more than {MAX_OUTPUT // 2**20} MiB.")
    timed_out = ended.exceeded == "time"
    runs, damage = read_back(trace)
    return Finished(ended.exit_code, ended.stdout, ended.stderr, timed_out, runs, response.replay, damage)


def read_back(trace: Path) -> tuple[list[Run], str | None]:
    """The runs of a file that mawl has been writing, which may have none, and what is damaged in it."""
    reader = Reader([trace])
    try:
        runs = sorted(reader, key=lambda run: run.start)
    except TraceError:
        runs = []
    return runs, f"part of the trace is unreadable ({reader.problems[0]})" if reader.problems else None


def _main() -> None:
    folder = Path(sys.argv[1])
    request = msgspec.json.decode((folder / "request").read_bytes(), type=_Request)
    response, stack = _Response(), ExitStack()

    def finish() -> None:
        try:
            stack.close()
        except Diverged:
            pass  # the response has the details
        except MawlError as error:
            response.error = response.error or str(error)
        (folder / "response").write_bytes(msgspec.json.encode(response))

    try:
        try:
            response.replay, run = _set_up(request, stack)
        finally:
            # The program's threads and exit handlers outlive its last line, and must be held too.
            atexit.register(finish)
        run()
    except MawlError as error:
        response.error = str(error)
    except Halted:
        sys.exit(1)


def _set_up(request: _Request, stack: ExitStack) -> tuple[Replay | None, Callable[[], None]]:
    start_tracing(Settings(out=Path(request.trace), capture="replay"), request.policy)
    if request.faults:
        from mawl.testing.faults import Fault, injecting

        stack.enter_context(
            injecting([Fault.model_validate(fault) for fault in request.faults], request.seed)
        )
    program, replay = request.program, request.replay
    if replay is None:
        assert isinstance(program, Program)
        return None, partial(run_program, program)
    recording = sources.load(replay.recording, by_turn=isinstance(program, str))
    player = session.prepare(recording, replay.mode, replay.ignore, replay.allow_side_effects, replay.model)
    result = stack.enter_context(session.playing(player))
    if isinstance(program, str):
        return result, AgentReplay(program, recording, player).run
    return result, partial(run_program, program)
