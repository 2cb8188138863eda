"""Takes the current agent along into threads, pools and forks. Asyncio's tasks do that by themselves."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable
from typing import Any

from opentelemetry import context

from mawl.gate.current import current, enter, leave
from mawl.patching import Patcher, Wrapper


def along(function: Callable[..., Any]) -> Callable[..., Any]:
    """Only mawl's and OpenTelemetry's context go along. The app's own variables behave as they did."""
    action, spans = current.get(), context.get_current()
    if action is None:
        return function

    def resumed(*args: Any, **kwargs: Any) -> Any:
        tokens = enter(action, spans)
        try:
            return function(*args, **kwargs)
        finally:
            leave(tokens)

    return resumed


def _apart(wrapped: Callable[..., Any], _: Any, args: Any, kwargs: Any) -> Any:
    """A pool's workers outlive the agent that happens to start them, so they must not take after it."""
    token = current.set(None)
    try:
        return wrapped(*args, **kwargs)
    finally:
        current.reset(token)


def submitting(carry: Callable[[Any], Any]) -> Wrapper:
    """A wrapper for a pool's method whose first argument is the work."""

    def submit(wrapped: Callable[..., Any], pool: Any, args: Any, kwargs: Any) -> Any:
        if current.get() is None:
            return wrapped(*args, **kwargs)
        if args:
            args = (carry(args[0]), *args[1:])
        kwargs = {name: carry(value) if name == "func" else value for name, value in kwargs.items()}
        return _apart(wrapped, pool, args, kwargs)

    return submit


def _add_callback(wrapped: Callable[..., Any], _: Any, args: Any, kwargs: Any) -> Any:
    return wrapped(*map(along, args), **{name: along(callback) for name, callback in kwargs.items()})


def _start(wrapped: Callable[..., Any], thread: threading.Thread, args: Any, kwargs: Any) -> Any:
    if current.get() is not None and thread.ident is None:
        own = vars(thread).get("run")
        run = along(thread.run)

        def run_once() -> None:
            # Put back first, or the thread and this closure would keep each other, and the run, alive.
            vars(thread).update(run=own) if own else vars(thread).pop("run")
            run()

        vars(thread)["run"] = run_once
    return wrapped(*args, **kwargs)


def install(patch: Patcher) -> None:
    patch.wrap("threading:Thread.start", _start)
    patch.wrap("concurrent.futures.thread:ThreadPoolExecutor.submit", submitting(along))
    patch.wrap("concurrent.futures:Future.add_done_callback", _add_callback)


def install_for_pools(patch: Patcher, bind: Callable[[Any], Any]) -> None:
    """`bind` takes work into another process. ThreadPool goes first, so that it does not inherit that."""
    for pool, carry in ("ThreadPool", along), ("Pool", bind):
        patch.wrap(f"multiprocessing.pool:{pool}.__init__", _apart)
        for method in ("apply_async", "_map_async", "imap", "imap_unordered"):
            patch.wrap(f"multiprocessing.pool:{pool}.{method}", submitting(carry))


def install_for_executors(patch: Patcher, bind: Callable[[Any], Any]) -> None:
    patch.wrap("concurrent.futures.process:ProcessPoolExecutor.submit", submitting(bind))


def _after_fork() -> None:
    """The child keeps its agent. The open spans are the parent's to end."""
    if innermost := current.get():
        for action in innermost.lineage():
            action.span.disown()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_after_fork)
