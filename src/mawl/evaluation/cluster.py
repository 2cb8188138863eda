"""The connection to a Dask cluster."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

from mawl.errors import MawlError

if TYPE_CHECKING:
    from distributed import Client

LOCAL = "local"


@contextmanager
def connect(address: str) -> Iterator[Client]:
    """A client of the scheduler at `address`, or for `local`, of a process on each core here."""
    try:
        from distributed import Client, KilledWorker, LocalCluster
        from distributed.client import FutureCancelledError
    except ImportError:
        raise MawlError("--dask needs Dask: install mawl with its [dask] extra") from None
    with ExitStack() as cleanup:
        scheduler: str | LocalCluster = address
        if address == LOCAL:
            scheduler = cleanup.enter_context(
                LocalCluster(
                    host="127.0.0.1",
                    threads_per_worker=1,
                    dashboard_address="127.0.0.1:0",
                    scheduler_kwargs={"dashboard": False},
                    silence_logs=logging.ERROR,
                )
            )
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
        except FutureCancelledError as error:
            raise MawlError(f"the Dask scheduler was lost, or cancelled the work ({error.reason})") from None
        except ModuleNotFoundError as error:
            raise MawlError(
                f"the Dask cluster lacks {error.name}: install there what is installed here"
            ) from None
