"""Run a program in a process of its own, traced, and read back what it did."""

from __future__ import annotations

import atexit
import os
import sys
import tempfile
import threading
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from mawl.errors import MawlError
from mawl.installation import Settings, installation
from mawl.instrumentation import load_policy
from mawl.launcher import Program
from mawl.replay import Diverged, Replay, replaying
from mawl.replay.player import Halted
from mawl.sandbox.process import Launch, supervise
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
class _Order:
    program: Program
    trace: str
    policy: str | None
    faults: list[dict[str, Any]]
    seed: int
    replay: Replaying | None


@dataclass
class _Receipt:
    error: str | None = None  # why the program could not be started
    replay: Replay | None = None


def run_child(
    program: Program,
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
    order = _Order(program, str(trace), str(policy.absolute()) if policy else None, written, seed, replay)
    # A span that sampling dropped would be a call that never ran.
    environment = {
        **os.environ,
        **(env or {}),
        "OTEL_TRACES_SAMPLER": "always_on",
        "OTEL_SDK_DISABLED": "false",
    }
    with tempfile.TemporaryDirectory(prefix="mawl-") as folder:
        Path(folder, "order").write_bytes(msgspec.json.encode(order))
        Path(folder, "receipt").write_bytes(msgspec.json.encode(_Receipt()))
        argv = [sys.executable, "-P", "-u", "-c", f"from {__name__} import _main; _main()", folder]
        launch = Launch(argv, environment, str(cwd or Path.cwd()), isolated=False)
        ended = supervise(launch, stdin, timeout, MAX_OUTPUT, threading.Event())
        receipt = msgspec.json.decode(Path(folder, "receipt").read_bytes(), type=_Receipt)
    if receipt.error:
        raise MawlError(receipt.error)
    if ended.exceeded == "output":
        raise MawlError(f"{program.target} was stopped for printing more than {MAX_OUTPUT // 2**20} MiB.")
    timed_out = ended.exceeded == "time"
    runs, damage = read_back(trace)
    return Finished(ended.exit_code, ended.stdout, ended.stderr, timed_out, runs, receipt.replay, damage)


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
    order = msgspec.json.decode((folder / "order").read_bytes(), type=_Order)
    receipt, stack = _Receipt(), ExitStack()

    def finish() -> None:
        try:
            stack.close()
        except Diverged:
            pass  # the receipt has the details
        except MawlError as error:
            receipt.error = receipt.error or str(error)
        (folder / "receipt").write_bytes(msgspec.json.encode(receipt))

    try:
        try:
            receipt.replay = _set_up(order, stack)
        finally:
            # The program's threads and exit handlers outlive its last line, and must be held too.
            atexit.register(finish)
        sys.path.insert(0, "")  # the entry that -P left out, for the program to replace
        order.program.run()
    except MawlError as error:
        receipt.error = str(error)
    except Halted:
        sys.exit(1)


def _set_up(order: _Order, stack: ExitStack) -> Replay | None:
    policy = load_policy(order.policy or os.environ.get("MAWL_POLICY") or None)
    installation.apply(Settings(policy=policy, out=Path(order.trace), capture="replay"), None)
    if order.faults:
        from mawl.testing.faults import Fault, injecting

        stack.enter_context(injecting([Fault.model_validate(fault) for fault in order.faults], order.seed))
    if (replay := order.replay) is None:
        return None
    return stack.enter_context(
        replaying(
            replay.recording,
            replay.mode,
            ignore=replay.ignore,
            allow_side_effects=replay.allow_side_effects,
            model=replay.model,
        )
    )
