"""Agents and chat clients both answer with an awaitable or with a `ResponseStream`."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Callable
from inspect import isawaitable
from typing import Any, NamedTuple

from agent_framework import ResponseStream

from mawl import gate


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
        self.response: Any = None

    def stream(self, call: gate.Call) -> Any:
        return ResponseStream(gate.astream(call, self._pull, self), finalizer=lambda _: self.response)

    async def _pull(self) -> AsyncGenerator[Any, None]:
        source = self._proceed()
        if not isinstance(source, ResponseStream) and isawaitable(source):
            source = await source
        async with source:
            async for update in source:
                yield update
            self.response = await source.get_final_response()

    def add(self, item: Any) -> None:
        self._updates.append(item)

    def result(self) -> Streamed:
        return Streamed(self._updates, self.response)
