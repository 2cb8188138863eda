"""Agents and chat clients both answer with an awaitable or with a `ResponseStream`."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Callable
from contextlib import AbstractAsyncContextManager, nullcontext
from inspect import getclosurevars, isawaitable
from typing import Any, NamedTuple

from agent_framework import ResponseStream
from opentelemetry.trace import Span

from mawl import gate
from mawl.gate import native
from mawl_instrumentations.maf import SCOPE


class Streamed(NamedTuple):
    updates: list[Any]
    response: Any


def whole(result: Any) -> Any:
    return result.response if isinstance(result, Streamed) else result


class Relay(gate.Collector):
    """Passes a stream's updates through the gate, and then gives the response that its own hooks made."""

    def __init__(self, proceed: Callable[[], Any]) -> None:
        self._proceed = proceed
        self._updates: list[Any] = []
        self._cleanups: list[Any] = []
        self.response: Any = None

    def stream(self, call: gate.Call) -> Any:
        updates = gate.astream(call, self._pull, self)
        return ResponseStream(updates, finalizer=lambda _: self.response, cleanup_hooks=self._cleanups)

    def own_span(self, operation: str) -> Span | None:
        """Before 1.2.2 a stream's span is never the current one, and only the hook that ends it has it."""
        hooks, self._cleanups = self._cleanups, []
        ending = (hook for hook in hooks if getattr(hook, "__name__", None) == "_finalize_stream")
        kept = (getclosurevars(hook).nonlocals.get("span") for hook in ending)
        return native.current(SCOPE, operation) or next(kept, None)

    async def _pull(self) -> AsyncGenerator[Any, None]:
        source = self._proceed()
        if not isinstance(source, ResponseStream) and isawaitable(source):
            source = await source
        # Before 1.20 a stream cannot be closed.
        async with source if isinstance(source, AbstractAsyncContextManager) else nullcontext():
            async for update in source:
                yield update
            self.response = await source.get_final_response()

    def add(self, item: Any) -> None:
        self._updates.append(item)

    def result(self) -> Streamed:
        return Streamed(self._updates, self.response)
