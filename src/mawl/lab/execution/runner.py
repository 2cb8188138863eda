"""Getting each order's run: from the cache, from workers here, or from a Dask cluster."""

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
from mawl.lab.execution.cache import Cache, Kept
from mawl.lab.execution.pool import Pool, leave_cluster, run_on_cluster
from mawl.lab.execution.worker import Reply
from mawl.lab.jobs import Order, Outcome


class Step(NamedTuple):
    """One run has ended."""

    done: int
    total: int  # of those that were not in the cache
    name: str
    outcome: Outcome


class Runner:
    """A context manager. Leaving it ends the runs that are under way; all that have ended are kept."""

    def __init__(
        self,
        cache: Cache,
        *,
        workers: int | None = None,
        dask: str | None = None,
        again: Callable[[Outcome], bool] = lambda _: False,
        progress: Callable[[Step], object] | None = None,
    ) -> None:
        self._cache, self._dask, self._again, self._progress = cache, dask, again, progress
        self.workers = workers or _cores()
        self._given_workers = workers
        self._stack = ExitStack()
        self._submit: Callable[[Order], Future[Kept]] | None = None
        self._known: dict[str, Kept] = {}
        self.ran = self.cached = 0
        self.unstable: set[str] = set()  # files that were not, after a run, as it had read them

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def lookup(self, order: Order) -> Kept | None:
        kept = self._cache.find(order)
        return None if kept is None or self._again(kept.outcome) else kept

    def get(self, named: Sequence[tuple[str, Order]]) -> list[Kept]:
        """Equal orders share one run. The others start in the order given."""
        keys = [self._cache.key(order) for _, order in named]
        missing = {}
        for key, (name, order) in zip(keys, named, strict=True):
            if key in self._known or key in missing:
                continue
            if kept := self.lookup(order):
                self._known[key] = kept
                self.cached += 1
            else:
                missing[key] = name, order
        for done, (key, kept) in enumerate(self._run({key: order for key, (_, order) in missing.items()}), 1):
            self._known[key] = kept
            self.ran += 1
            name, order = missing[key]
            self.unstable.update(filter(None, [self._cache.changed_file(order, kept.outcome)]))
            if self._progress:
                self._progress(Step(done, len(missing), name, kept.outcome))
        return [self._known[key] for key in keys]

    def _run(self, orders: dict[str, Order]) -> Iterator[tuple[str, Kept]]:
        waiting, running = iter(orders.items()), dict[Future[Kept], str]()
        if orders and self._submit is None:
            self._submit = self._start()
        while self._submit:
            for key, order in itertools.islice(waiting, 2 * self.workers - len(running)):
                running[self._submit(order)] = key
            if not running:
                return
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                yield running.pop(future), future.result()

    def _start(self) -> Callable[[Order], Future[Kept]]:
        threads = ExitStack()
        self._stack.push(threads)  # left last, once there is nothing for its threads to wait for
        run = self._on_cluster(self._dask) if self._dask else self._here()
        executor = ThreadPoolExecutor(self.workers, "mawl-lab")
        threads.callback(executor.shutdown, cancel_futures=True)

        def run_and_keep(order: Order) -> Kept:  # in a thread, which Ctrl-C does not interrupt
            reply = run(order)
            return self._cache.keep(order, reply.outcome, reply.trace)

        return lambda order: executor.submit(run_and_keep, order)

    def _here(self) -> Callable[[Order], Reply]:
        pool = Pool(self._cache.versions)
        self._stack.callback(pool.close)
        return pool.run

    def _on_cluster(self, address: str) -> Callable[[Order], Reply]:
        from mawl.evaluation.cluster import connect

        client: Any = self._stack.enter_context(connect(address))
        lab = uuid.uuid4().hex
        self.workers = self._given_workers or sum(client.nthreads().values()) or 1

        def leave() -> None:
            with suppress(Exception):  # its workers leave by themselves in the end
                client.run(leave_cluster, lab)

        def run(order: Order) -> Reply:
            try:
                task = client.submit(run_on_cluster, lab, msgspec.msgpack.encode(order), pure=False)
                return msgspec.msgpack.decode(task.result(), type=Reply)
            except Exception as error:
                raise MawlError(f"the cluster at {address} could not make a run: {error}") from None

        self._stack.callback(leave)
        return run


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
