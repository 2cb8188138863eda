"""For code that must not block an event loop on a file."""

from __future__ import annotations

import asyncio
from traceback import StackSummary, TracebackException


def on_event_loop() -> bool:
    return asyncio._get_running_loop() is not None


def summarize(error: BaseException) -> TracebackException:
    """An error's text and stack, even if its `__str__` is broken. On an event loop, without source lines."""
    summary = TracebackException.from_exception(error, lookup_lines=False)
    pending = [summary] if on_event_loop() else []
    for one in pending:
        one.stack = StackSummary.from_list([(f.filename, f.lineno or 0, f.name, "") for f in one.stack])
        pending += filter(None, (one.__cause__, one.__context__, *(getattr(one, "exceptions", None) or ())))
    return summary
