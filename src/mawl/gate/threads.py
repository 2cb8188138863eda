"""Takes the current agent along into threads, pools, greenlets, tasks and forks."""

from __future__ import annotations

import contextvars
import os
import sys
import threading
from collections.abc import Callable
from functools import partial
from typing import Any

import wrapt
from opentelemetry import context

from mawl._internal import frames
from mawl._internal.diagnostics import contained
from mawl.gate import responses
from mawl.gate.current import current, enter, inherit, leave, note_sending, note_taking, settled
from mawl.patching import Patcher, Wrapper

_QUEUE_MODULES = ("queue", "wrapt.wrappers")


def along(function: Callable[..., Any]) -> Callable[..., Any]:
    """Only mawl's and OpenTelemetry's context go along. The app's own variables behave as they did."""
    action, spans = current.get(), context.get_current()
    if action is None:
        return function

    def resumed(*args: Any, **kwargs: Any) -> Any:
        tokens = inherit(action, spans, sys._getframe().f_code)
        try:
            return function(*args, **kwargs)
        finally:
            leave(tokens)

    return resumed


def _apart(wrapped: Callable[..., Any], _: Any, args: Any, kwargs: Any) -> Any:
    """A pool's workers outlive the agent that happens to start them, so they must not take after it."""
    tokens = enter(None, None)
    try:
        return wrapped(*args, **kwargs)
    finally:
        leave(tokens)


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


def _start_greenlet(greenlet: Any) -> None:
    if action := current.get():
        if greenlet.gr_context is None:
            greenlet.gr_context = contextvars.Context()
        own = greenlet.gr_context = greenlet.gr_context.copy()
        own.run(inherit, action, context.get_current(), _start_greenlet.__code__)


def _put(wrapped: Callable[..., Any], queue: object, args: Any, kwargs: Any) -> Any:
    if (action := current.get()) and action.task.scope:
        with contained("following a queue"):
            note_sending(queue)
    return wrapped(*args, **kwargs)


def _get(wrapped: Callable[..., Any], queue: object, args: Any, kwargs: Any) -> Any:
    if (action := current.get()) and action.task.scope:
        with contained("following a queue"):
            taker = sys._getframe(1)
            while taker.f_back and frames.module_of(taker) in _QUEUE_MODULES:
                taker = taker.f_back
            note_taking(queue, taker)
    return wrapped(*args, **kwargs)


def _install_for_gevent(patch: Patcher) -> None:
    greenlet = sys.modules["gevent"].Greenlet
    greenlet.add_spawn_callback(_start_greenlet)
    patch.on_undo(lambda: greenlet.remove_spawn_callback(_start_greenlet))


def install(patch: Patcher) -> None:
    patch.wrap("threading:Thread.start", _start)
    patch.wrap("concurrent.futures.thread:ThreadPoolExecutor.submit", submitting(along))
    patch.wrap("concurrent.futures:Future.add_done_callback", _add_callback)
    patch.wrap("asyncio.base_events:BaseEventLoop.create_task", settled)
    patch.wrap("asyncio.queues:Queue.put_nowait", _put)
    patch.wrap("asyncio.queues:Queue.get", _get)
    if sys.modules["queue"].Queue.__module__ == "queue":  # gevent's own cannot be patched
        patch.wrap("queue:Queue.put", _put)
        patch.wrap("queue:Queue.get", _get)
    wrappers = {
        "gevent.threadpool:ThreadPool.spawn": submitting(along),
        "trio:Nursery.start_soon": settled,
        "uvloop:Loop.create_task": settled,
        **responses.WRAPPERS,
    }
    hooks = [("gevent", partial(_install_for_gevent, patch))]
    hooks += [(target.split(":")[0], partial(patch.wrap, target, one)) for target, one in wrappers.items()]
    patch.on_undo(hooks.clear)

    def on_import(hook: Callable[[], None], _: object) -> None:
        if hooks:
            with contained("hooking a library's threads and tasks"):
                hook()

    for module, hook in hooks:
        wrapt.register_post_import_hook(partial(on_import, hook), module)


def install_for_pools(patch: Patcher, bind: Callable[[Any], Any]) -> None:
    """`bind` takes work into another process. ThreadPool goes first, so that it does not inherit that."""
    for pool, carry in ("ThreadPool", along), ("Pool", bind):
        patch.wrap(f"multiprocessing.pool:{pool}.__init__", _apart)
        for method in ("apply_async", "_map_async", "imap", "imap_unordered"):
            patch.wrap(f"multiprocessing.pool:{pool}.{method}", submitting(carry))


def install_for_executors(patch: Patcher, bind: Callable[[Any], Any]) -> None:
    patch.wrap("concurrent.futures.process:ProcessPoolExecutor.submit", submitting(bind))


def install_for_processes(patch: Patcher, bind: Callable[[Any], Any]) -> None:
    def start(wrapped: Callable[..., Any], process: Any, args: Any, kwargs: Any) -> Any:
        if current.get() and (target := vars(process).get("_target")):
            method = process._start_method or sys.modules["multiprocessing"].get_start_method()
            process._target = target if method == "fork" else bind(target)  # a fork has its agent already
        return wrapped(*args, **kwargs)

    patch.wrap("multiprocessing.process:BaseProcess.start", start)


def install_for_anyio(patch: Patcher, bind: Callable[[Any], Any]) -> None:
    """Its workers start by a command of their own, so they get the policy with their work."""
    patch.wrap(
        "anyio.to_process:run_sync",
        lambda run, _, args, kwargs: run(*map(bind, args[:1]), *args[1:], **kwargs),
    )


def _after_fork() -> None:
    """The child keeps its agent. The open spans are the parent's to end."""
    if innermost := current.get():
        for action in innermost.lineage():
            action.span.disown()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_after_fork)
