"""mawl's own log, and the one place where its internal errors stop."""

from __future__ import annotations

import functools
from collections.abc import Callable
from contextlib import suppress
from types import TracebackType
from typing import Any

# Told of every contained error. The test suite listens, so that it fails on what production hides.
listeners: list[Callable[[Exception], None]] = []

_said: set[str] = set()


@functools.cache
def logger() -> Any:
    """A structlog logger over the standard `mawl` logger. The app's configuration is left alone."""
    import logging

    import structlog

    return structlog.wrap_logger(
        logging.getLogger("mawl"),
        processors=[structlog.processors.LogfmtRenderer(key_order=["event"], bool_as_flag=False), _escaped],
        wrapper_class=structlog.stdlib.BoundLogger,
        context_class=dict,
    )


def _escaped(_logger: object, _level: str, line: Any) -> Any:
    """A model chooses the name of the tool that it calls, so a line may hold a terminal's escape codes."""
    return line if line.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in line)


def warn_once(event: str, **fields: object) -> None:
    """Log a warning, the first time that this process has the event."""
    if event not in _said:
        _said.add(event)
        logger().warning(event, **fields)


def report(doing: str, error: Exception, *, outcome: str = "the app is not affected") -> None:
    """Log an internal error, once for each activity. Its message may quote content, so it is left out."""
    for listener in listeners:
        listener(error)
    origin = error.__traceback__
    while origin and origin.tb_next:
        origin = origin.tb_next
    place = f"{origin.tb_frame.f_code.co_filename}:{origin.tb_lineno}" if origin else None
    with suppress(Exception):  # a broken log handler, an exhausted stack, an interpreter shutting down
        warn_once(f"mawl failed while {doing}; {outcome}", error=type(error).__name__, at=place)


class contained:  # noqa: N801 - read as a statement, like contextlib.suppress
    """Keep telemetry errors from the app. Never put it around a policy decision."""

    __slots__ = ("doing",)

    def __init__(self, doing: str) -> None:
        self.doing = doing

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> bool:
        if isinstance(error, Exception):
            report(self.doing, error)
            return True
        return False
