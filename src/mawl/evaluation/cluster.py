"""The connection to a Dask cluster."""

from __future__ import annotations

import logging
import signal
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

from mawl.errors import MawlError

if TYPE_CHECKING:
    from distributed import Client, LocalCluster

LOCAL = "local"


@contextmanager
def connect(address: str) -> Iterator[Client]:
    """A client of the scheduler at `address`, or for `local`, of a process on each core here."""
    try:
        from distributed import Client, KilledWorker
    except ImportError:
        raise MawlError("--dask needs Dask: install mawl with its [dask] extra") from None
    with ExitStack() as cleanup:
        # Dask, Tornado and asyncio log a traceback for each thing that is said below in a line.
        cleanup.callback(logging.disable, logging.root.manager.disable)
        logging.disable(logging.ERROR)
        scheduler = _start_local(cleanup) if address == LOCAL else address
        try:
            client = cleanup.enter_context(Client(scheduler, set_as_default=False))
        except (OSError, ValueError) as error:
            raise MawlError(
                f"no Dask scheduler answers at {address} ({error}); give one as tcp://HOST:8786, or `{LOCAL}`"
            ) from None
        try:
            yield client
        except KilledWorker:
            raise MawlError(
                "one task killed several Dask workers in turn, most likely by using up their memory"
            ) from None
        except ModuleNotFoundError as error:
            raise MawlError(
                f"the Dask cluster lacks {error.name}: install there what is installed here"
            ) from None


@contextmanager
def asking_the_scheduler() -> Iterator[None]:
    """Its loss is any of these errors, by what the client was doing at the time."""
    from distributed.client import ClosedClientError

    try:
        yield
    except (CancelledError, ClosedClientError, OSError):
        raise MawlError("the Dask scheduler was lost, or cancelled the work") from None


def _start_local(cleanup: ExitStack) -> LocalCluster:
    from distributed import LocalCluster

    # A terminal sends Ctrl-C to the workers too. They inherit this, and leave their ending to us.
    handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        cluster = LocalCluster(
            host="127.0.0.1",
            threads_per_worker=1,
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
            silence_logs=logging.CRITICAL,
        )
        cleanup.enter_context(cluster)
        return cluster
    finally:
        signal.signal(signal.SIGINT, handler)
