"""A pool of worker processes on one machine."""

from __future__ import annotations

import os
import socket
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from multiprocessing.connection import Connection

import msgspec

from mawl.errors import MawlError
from mawl.lab.dependencies import Versions
from mawl.lab.execution.worker import WorkerReply
from mawl.lab.jobs import RunRequest
from mawl.testing.child_setup import ALWAYS_SAMPLED, PYTHON

_MOST_IDLE = 12
# Exit handlers run in reverse, so one that is registered before any import runs after all others.
_START = """
import atexit, contextlib
atexit.register((last := contextlib.ExitStack()).close)
from mawl.lab.execution.worker import main
main(last)
"""

Kind = tuple[object, ...]  # runs of one kind may share a worker


class Pool:
    """`run` may be called from many threads at once."""

    def __init__(self, versions: Versions | None = None) -> None:
        self._versions = versions or Versions()
        self._lock = threading.Lock()
        self._idle: list[_Worker] = []
        self._busy: set[_Worker] = set()
        self._cold: set[Kind] = set()  # those whose libraries cannot be imported ahead
        self._closed = False

    def run(self, request: RunRequest) -> WorkerReply:
        inputs = request.inputs
        program = None if inputs.is_workflow else tuple(inputs.command[: 1 + (inputs.command[0] == "-m")])
        kind = (program, request.cwd, *sorted(inputs.env.items()))
        while True:
            worker = self._take(kind, request)
            try:
                answer = worker.ask(request)
            except (EOFError, OSError):
                if not worker.has_answered:
                    raise MawlError(f"a worker ended during its first run{worker.last_error()}") from None
                answer = b""  # importing ahead may have crashed it
            finally:
                with self._lock:
                    self._busy.discard(worker)
            if answer:
                break
            self._cold.add(kind)
            worker.close()
        self._give_back(worker)
        reply = msgspec.msgpack.decode(answer, type=WorkerReply)
        with self._lock:
            versions = {name: self._versions[name] for name in reply.outcome.libraries}
        reply.outcome.libraries = {name: version for name, version in versions.items() if version}
        return reply

    def close(self) -> None:
        """Ends the runs that are under way."""
        with self._lock:
            self._closed = True
            workers, self._idle = [*self._idle, *self._busy], []
        for worker in workers:
            worker.hang_up()
        for worker in workers:
            worker.close()

    def _take(self, kind: Kind, request: RunRequest) -> _Worker:
        with self._lock:
            if self._closed:
                raise MawlError("the lab has been stopped")
            worker = next((w for w in reversed(self._idle) if w.kind == kind and w.is_alive), None)
            if worker:
                self._idle.remove(worker)
            else:
                # Elsewhere, system libraries do not survive a fork once they have been used.
                worker = _Worker(kind, request, warm=sys.platform == "linux" and kind not in self._cold)
            self._busy.add(worker)
            return worker

    def _give_back(self, worker: _Worker) -> None:
        with self._lock:
            self._idle.append(worker)
            spare = self._idle.pop(0) if self._closed or len(self._idle) > _MOST_IDLE else None
        if spare:
            spare.close()


class _Worker:
    def __init__(self, kind: Kind, request: RunRequest, *, warm: bool) -> None:
        self.kind, self.has_answered = kind, False
        self._said = tempfile.TemporaryFile()  # noqa: SIM115 - it lasts as long as the process
        self._socket, theirs = socket.socketpair()
        self._socket.setblocking(True)
        self._line = Connection(os.dup(self._socket.fileno()))
        with theirs:
            try:
                self._process = subprocess.Popen(
                    [*PYTHON, _START, str(theirs.fileno()), "warm" if warm else "cold"],
                    env={**os.environ, **request.inputs.env, **ALWAYS_SAMPLED, "PYTHONIOENCODING": "utf-8"},
                    cwd=request.cwd,
                    stdin=subprocess.DEVNULL,
                    stdout=self._said,
                    stderr=self._said,
                    pass_fds=[theirs.fileno()],
                    start_new_session=True,  # Ctrl-C is for the lab, which then hangs up
                )
            except OSError as error:
                raise MawlError(f"cannot start a run in {request.cwd}: {error.strerror}") from None

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def ask(self, request: RunRequest) -> bytes:
        self._line.send_bytes(msgspec.msgpack.encode(request))
        answer = self._line.recv_bytes()
        self.has_answered = True
        return answer

    def last_error(self) -> str:
        with suppress(ValueError):  # closed meanwhile
            self._said.seek(0)
            if said := self._said.read().decode(errors="replace").strip():
                return ": " + said.rpartition("\n")[2]
        return ""

    def hang_up(self) -> None:
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self.hang_up()
        self._process.wait()
        for held in (self._socket, self._said):
            held.close()


_on_cluster: dict[str, Pool] = {}


def run_on_cluster(lab: str, request: bytes) -> bytes:
    """A Dask task. Each start of a lab has its own workers, since libraries may have changed meanwhile."""
    pool = _on_cluster.setdefault(lab, Pool())
    return msgspec.msgpack.encode(pool.run(msgspec.msgpack.decode(request, type=RunRequest)))


def leave_cluster(lab: str) -> None:
    if pool := _on_cluster.get(lab):
        pool.close()  # it stays listed, so that a task still on its way starts nothing
