"""Ends the spans that Strands leaves open when a run is cancelled. They would never be exported."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing
from typing import Any

from mawl import gate, semconv


async def ended_if_cancelled(
    call: gate.Call, events: AsyncGenerator[Any, None], state: Mapping[str, Any] | None = None
) -> AsyncGenerator[Any, None]:
    """`state` is an agent's invocation state, which has the span of its current cycle."""
    span = call.own_span()
    try:
        async with aclosing(events):
            async for event in events:
                yield event
    except (asyncio.CancelledError, GeneratorExit):
        if span:  # once Strands has had its turn, since newer releases end some of them
            asyncio.get_running_loop().call_soon(_end, span, (state or {}).get("event_loop_cycle_span"))
        raise


def _end(span: Any, cycle: Any) -> None:
    if span.attributes.get(semconv.STOPPED) == semconv.CANCELLED:
        for left in (cycle, span):
            if left and left.is_recording():
                left.end()
