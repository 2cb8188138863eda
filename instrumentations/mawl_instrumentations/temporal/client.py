"""A workflow that is started inside a run continues its trace, and has no more authority than its starter."""

from __future__ import annotations

from typing import Any

from temporalio.client import OutboundInterceptor

from mawl.patching import Patcher, Proceed
from mawl_instrumentations.temporal import messages


async def _start(proceed: Proceed, input: Any) -> Any:
    messages.Request(input, input.id)
    return await proceed()


async def _start_with_update(proceed: Proceed, input: Any) -> Any:
    return await _start(proceed, input.start_workflow_input)


def install(patch: Patcher) -> None:
    patch.intercept_overrides(OutboundInterceptor, "start_workflow", _start)
    patch.intercept_overrides(OutboundInterceptor, "start_update_with_start_workflow", _start_with_update)
