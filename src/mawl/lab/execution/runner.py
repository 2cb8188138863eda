"""Answers each run request from the cache, from local workers or from a Dask cluster."""

from __future__ import annotations

import itertools
import os
import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, suppress
from typing import Any, NamedTuple, Self

import msgspec

from mawl.errors import MawlError
from mawl.lab.execution.cache import Cache, CachedRun
from mawl.lab.execution.pool import Pool, leave_cluster, run_on_cluster
from mawl.lab.execution.worker import WorkerReply
from mawl.lab.jobs import RunOutcome, RunRequest


class RunProgress(NamedTuple):
    """Reported each time a run ends."""

    done: int
    total: int  # of those that were not in the cache
    name: str
    outcome: RunOutcome


class Runner:
    """A context manager. Leaving it ends the runs that are under way; all that have ended are kept."""

    def __init__(
        self,
        cache: Cache,
        *,
        workers: int | None = None,
        dask: str | None = None,
        again: Callable[[RunOutcome], bool] = lambda _: False,
        progress: Callable[[RunProgress], object] | None = None,
    ) -> None:
        self._cache, self._dask, self._again, self._progress = cache, dask, again, progress
        self.workers = workers or _cores()
        self._given_workers = workers
        self._stack = ExitStack()
        self._submit: Callable[[RunRequest], Future[CachedRun]] | None = None
        self._known: dict[str, CachedRun] = {}
        self.ran = self.cached = 0
        self.unstable: set[str] = set()  # files that were not, after a run, as it had read them

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def lookup(self, request: RunRequest) -> CachedRun | None:
        kept = self._cache.find(request)
        return None if kept is None or self._again(kept.outcome) else kept

    def get(self, named: Sequence[tuple[str, RunRequest]]) -> list[CachedRun]:
        """The run for each request. Equal requests share one, and the others start in the order given."""
        keys = [self._cache.key(request) for _, request in named]
        missing = {}
        for key, (name, request) in zip(keys, named, strict=True):
            if key in self._known or key in missing:
                continue
            if kept := self.lookup(request):
                self._known[key] = kept
                self.cached += 1
            else:
                missing[key] = name, request
        for done, (key, kept) in enumerate(
            self._run({key: request for key, (_, request) in missing.items()}), 1
        ):
            self._known[key] = kept
            self.ran += 1
            name, request = missing[key]
            self.unstable.update(filter(None, [self._cache.changed_file(request, kept.outcome)]))
            if self._progress:
                self._progress(RunProgress(done, len(missing), name, kept.outcome))
        return [self._known[key] for key in keys]

    def _run(self, requests: dict[str, RunRequest]) -> Iterator[tuple[str, CachedRun]]:
        waiting, running = iter(requests.items()), dict[Future[CachedRun], str]()
        if requests and self._submit is None:
            self._submit = self._start()
        while self._submit:
            for key, request in itertools.islice(waiting, 2 * self.workers - len(running)):
                running[self._submit(request)] = key
            if not running:
                return
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                yield running.pop(future), future.result()

    def _start(self) -> Callable[[RunRequest], Future[CachedRun]]:
        threads = ExitStack()
        self._stack.push(threads)  # left last, once there is nothing for its threads to wait for
        run = self._on_cluster(self._dask) if self._dask else self._here()
        executor = ThreadPoolExecutor(self.workers, "mawl-lab")
        threads.callback(executor.shutdown, cancel_futures=True)

        def run_and_keep(request: RunRequest) -> CachedRun:  # in a thread, which Ctrl-C does not interrupt
            reply = run(request)
            return self._cache.keep(request, reply.outcome, reply.trace, reply.files)

        return lambda request: executor.submit(run_and_keep, request)

    def _here(self) -> Callable[[RunRequest], WorkerReply]:
        pool = Pool(self._cache.versions)
        self._stack.callback(pool.close)
        return pool.run

    def _on_cluster(self, address: str) -> Callable[[RunRequest], WorkerReply]:
        from mawl.evaluation.cluster import connect

        client: Any = self._stack.enter_context(connect(address))
        lab = uuid.uuid4().hex
        self.workers = self._given_workers or sum(client.nthreads().values()) or 1

        def leave() -> None:
            with suppress(Exception):  # its workers leave by themselves in the end
                client.run(leave_cluster, lab)

        def run(request: RunRequest) -> WorkerReply:
            try:
                task = client.submit(run_on_cluster, lab, msgspec.msgpack.encode(request), pure=False)
                return msgspec.msgpack.decode(task.result(), type=WorkerReply)
            except Exception as error:
                raise MawlError(f"the cluster at {address} could not make a run: {error}") from None

        self._stack.callback(leave)
        return run


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
