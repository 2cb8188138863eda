"""`run_stream_sync` before 2.5, which reads its stream outside the run's context and never ends the run.

Left alone, its last tools would be decided as `app`'s, and its last model call would not be charged.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from functools import partial
from types import SimpleNamespace
from typing import Any, TypeVar

import wrapt

from mawl import gate
from mawl.patching import Proceed

T = TypeVar("T")
_opened: ContextVar[list[gate.Position] | None] = ContextVar("mawl.pydantic_ai.opened", default=None)
_END = object()


def noting(handler: Callable[..., T], *args: Any) -> T:
    """Call a hook's handler, and note the call that it is part of if Pydantic AI may leave that open."""
    if (opened := _opened.get()) is not None:
        opened.append(gate.Position())
    return handler(*args)


def run(proceed: Proceed) -> Any:
    opened: list[gate.Position] = []
    token = _opened.set(opened)
    try:
        result = proceed()
    finally:
        _opened.reset(token)
    left_open = [position for position in opened if position.call]
    return _Stream(result, left_open) if left_open else result


class _Stream(wrapt.ObjectProxy):  # type: ignore[type-arg]
    def __init__(self, result: Any, left_open: list[gate.Position]) -> None:
        super().__init__(result)
        self._self_open = left_open  # the run, and then its model call
        weakref.finalize(self, _fail, left_open, GeneratorExit())

    def __getattr__(self, name: str) -> Any:
        found = getattr(self.__wrapped__, name)
        if name.startswith("stream_"):
            return lambda *args, **kwargs: self._self_each(found(*args, **kwargs))
        return (
            partial(self._self_step, found) if name in ("get_output", "validate_response_output") else found
        )

    def _self_each(self, items: Iterator[Any]) -> Iterator[Any]:
        while (item := self._self_step(next, items, _END)) is not _END:
            yield item

    def _self_step(self, step: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        try:
            with self._self_open[0].active():
                value = step(*args, **kwargs)
        except BaseException as error:
            _fail(self._self_open, error)
            raise
        if self.__wrapped__.is_complete:
            response = self.__wrapped__.response
            answer = SimpleNamespace(output=response.text if step is next else value)
            for position in reversed(self._self_open):
                position.passage.finish(response if isinstance(position.call, gate.ModelCall) else answer)
        return value


def _fail(left_open: list[gate.Position], error: BaseException) -> None:
    for position in reversed(left_open):
        position.passage.fail(error)
