"""Keeps hooks, a `ModelRouter`'s among them, from retrying a denial or breaking on one."""

from __future__ import annotations

from typing import Any

from strands.hooks import AfterModelCallEvent, AfterToolCallEvent

from mawl.gate import denial_in, field, listed, reads_as_denial
from mawl.patching import Proceed
from mawl_instrumentations.callbacks import after_denial


async def invoke_hooks(proceed: Proceed, event: Any) -> Any:
    if isinstance(event, AfterToolCallEvent) and _is_denial(event.result):
        outcome = await after_denial(proceed, (event, []))
    elif isinstance(event, AfterModelCallEvent) and event.exception and denial_in(event.exception):
        outcome = await proceed()
    else:
        return await proceed()
    event.retry = False
    return outcome


def _is_denial(result: Any) -> bool:
    texts = (field(block, "text") for block in listed(field(result, "content")))
    return field(result, "status") == "error" and any(map(reads_as_denial, texts))
