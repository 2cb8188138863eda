"""A `contextmanager` for blocks that the app's own exceptions pass through.

The standard library's assigns to `__traceback__` on the way out. An exception that is a frozen dataclass
refuses that, and the app would get `FrozenInstanceError` in its place.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Generator, Iterator
from contextlib import AbstractContextManager
from types import TracebackType
from typing import Generic, ParamSpec, TypeVar, cast

P = ParamSpec("P")
T = TypeVar("T")


def contextmanager(function: Callable[P, Iterator[T]]) -> Callable[P, AbstractContextManager[T]]:
    """Make a generator function that yields once into a context manager."""

    @functools.wraps(function)
    def manager(*args: P.args, **kwargs: P.kwargs) -> AbstractContextManager[T]:
        return _Block(cast("Generator[T, None, None]", function(*args, **kwargs)))

    return manager


class _Block(Generic[T]):
    __slots__ = ("_generator",)

    def __init__(self, generator: Generator[T, None, None]) -> None:
        self._generator = generator

    def __enter__(self) -> T:
        return next(self._generator)

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> bool:
        if error is None:
            next(self._generator, None)
            return False
        try:
            self._generator.throw(error)
        except StopIteration as stop:
            return stop is not error  # the generator has handled it
        except BaseException as raised:
            # A generator turns a StopIteration that passes through it into a RuntimeError.
            if raised is not error and not (isinstance(error, StopIteration) and raised.__cause__ is error):
                raise
            error.with_traceback(traceback)
        return False
