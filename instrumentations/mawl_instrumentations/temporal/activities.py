"""An activity runs as the agent that scheduled it, and as part of the call that it was making."""

from __future__ import annotations

from contextlib import nullcontext
from contextvars import ContextVar
from dataclasses import replace
from typing import Any

from temporalio import activity
from temporalio.worker import ExecuteActivityInput

from mawl import gate
from mawl.gate import PolicyDenied, denial_in
from mawl.patching import Proceed
from mawl_instrumentations.temporal import messages

_entered: ContextVar[bool] = ContextVar("mawl.temporal.activity", default=False)


class ActivityTool(gate.ToolCall):
    """An activity that is a tool of the same name, with no framework inside it to bring it to the gate."""

    layer = "temporal"


async def execute(proceed: Proceed, input: ExecuteActivityInput) -> Any:
    if _entered.get():  # each of the worker's interceptors comes here, and the outermost has done the work
        return await proceed()
    token = _entered.set(True)
    try:
        return await _execute(proceed, input)
    finally:
        _entered.reset(token)


async def _execute(proceed: Proceed, input: ExecuteActivityInput) -> Any:
    info = activity.info()
    purpose = f"{info.workflow_id} {info.activity_type}"
    receipt = messages.received(input.headers, purpose, from_own_worker=bool(info.workflow_id))
    try:
        with receipt.active() if receipt else nullcontext():
            if receipt and receipt.tool == info.activity_type:
                call = ActivityTool(info.activity_type, gate.name_arguments(input.fn, input.args, {}))
                result = await gate.arun(
                    call, lambda: proceed(input=replace(input, args=call.reveal(input.args)))
                )
            else:
                result = await proceed()
    except Exception as error:
        denied = denial_in(error)
        # Frameworks wrap a refusal in an error of their own. One of the app's own is left as it is.
        if denied and (isinstance(error, PolicyDenied) or (receipt and receipt.continues_a_call)):
            raise messages.failure(denied, receipt) from None
        raise
    return messages.with_report(result, receipt, activity.payload_converter())
