"""Watch one process tree until it ends or passes a limit, and leave none of it running."""

from __future__ import annotations

import os
import selectors
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal, NamedTuple

Limit = Literal["time", "output"]
_TICK = 0.02  # how soon a cancellation, or an exit that leaves the pipes open, is noticed
_GRACE = 0.5  # how long killed processes get to let go of the pipes


@dataclass(frozen=True, slots=True)
class Result:
    """How a command ended. One that failed or was stopped is a result too, not an exception."""

    exit_code: int  # 128 + N after signal N, as in a shell
    stdout: str
    stderr: str
    exceeded: Limit | None  # the limit that it was stopped for
    isolated: bool

    @property
    def ok(self) -> bool:
        return self.exit_code == 0 and self.exceeded is None


class Launch(NamedTuple):
    """The process to start on the host."""

    argv: Sequence[str]
    env: Mapping[str, str]
    cwd: str
    isolated: bool
    pass_fds: Sequence[int] = ()


def supervise(
    launch: Launch, stdin: str, timeout: float, max_output: int, cancelled: threading.Event
) -> Result:
    # Input comes from a file, so a command that never reads it cannot block us.
    with tempfile.TemporaryFile() as source:
        source.write(stdin.encode(errors="replace"))
        source.seek(0)
        process = subprocess.Popen(
            launch.argv,
            env=launch.env,
            cwd=launch.cwd,
            pass_fds=launch.pass_fds,
            stdin=source,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,  # a group to kill as one, and no terminal to type into
        )
    with process, selectors.DefaultSelector() as selector:
        output = _Output(selector, process, max_output)
        try:
            late = _wait(process, output, time.monotonic() + timeout, cancelled)
        finally:
            with suppress(ProcessLookupError, PermissionError):  # macOS says the latter of zombies
                os.killpg(process.pid, signal.SIGKILL)
        deadline = time.monotonic() + _GRACE
        while output.open and not output.overflowed and time.monotonic() < deadline:
            output.read()
    code = process.returncode
    return Result(
        exit_code=128 - code if code < 0 else code,
        stdout=output.stdout.decode(errors="replace"),
        stderr=output.stderr.decode(errors="replace"),
        exceeded="time" if late else "output" if output.overflowed else None,
        isolated=launch.isolated,
    )


def _wait(
    process: subprocess.Popen[bytes], output: _Output, deadline: float, cancelled: threading.Event
) -> bool:
    """Returns whether the time ran out."""
    while process.poll() is None and not output.overflowed and not cancelled.is_set():
        if time.monotonic() > deadline:
            return True
        if output.open:
            output.read()
        else:
            with suppress(subprocess.TimeoutExpired):
                process.wait(_TICK)
    return False


class _Output:
    def __init__(self, selector: selectors.BaseSelector, process: subprocess.Popen[bytes], room: int) -> None:
        assert process.stdout
        assert process.stderr
        self.stdout, self.stderr = bytearray(), bytearray()
        self.overflowed = False
        self._selector, self._room = selector, room
        selector.register(process.stdout, selectors.EVENT_READ, self.stdout)
        selector.register(process.stderr, selectors.EVENT_READ, self.stderr)

    @property
    def open(self) -> bool:
        return bool(self._selector.get_map())

    def read(self) -> None:
        for pipe, _ in self._selector.select(_TICK):
            chunk = os.read(pipe.fd, 65536)
            if not chunk:
                self._selector.unregister(pipe.fileobj)
            pipe.data.extend(chunk[: self._room])
            self.overflowed |= len(chunk) > self._room
            self._room = max(self._room - len(chunk), 0)
