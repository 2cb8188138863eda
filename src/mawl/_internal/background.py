"""Threads that never hold up the app's exit."""

from __future__ import annotations

import contextvars
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

T = TypeVar("T")


def start_thread(work: Callable[[], None], name: str) -> threading.Thread | None:
    """Start a daemon thread that keeps no part of the current run alive. None if Python is exiting."""
    thread = threading.Thread(target=work, name=name, daemon=True)
    try:
        contextvars.Context().run(thread.start)
    except RuntimeError:
        return None
    return thread


def in_background(work: Callable[[], T]) -> Future[T]:
    """Run in this context on a daemon thread. A pool's threads would hold up exit if the work never ends."""
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(
        target=contextvars.copy_context().run, args=(run,), name="mawl-call", daemon=True
    ).start()
    return future
