"""Builds the result or error that a replay returns in place of running a call."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Generator
from typing import Any, NoReturn

import msgspec

from mawl import gate, semconv
from mawl.decisions import PolicyDenied
from mawl.gate.action import Action
from mawl.gate.models import ModelAction
from mawl.gate.span_writer import decision_attributes
from mawl.gate.tools import ToolAction
from mawl.replay.rebuild import Builder
from mawl.replay.records import CallData, Record
from mawl.traces.dialects import genai
from mawl.usage import is_known

PATIENCE = 1.0  # seconds that a cancelled call waits, beyond what it waited when it was recorded
NO_RESULT = "needs a result, and the recorded call was abandoned before it had one"


def restore_layers(action: Action[Any], call: CallData) -> None:
    """Tell the policy what it learned inside the call, such as an MCP tool's server."""
    if isinstance(action, ToolAction):
        for inner in call.inner:
            if not action.decision.blocks:
                layer = gate.ToolCall(arguments=action.call.arguments, **msgspec.structs.asdict(inner))
                if request := action.rejoin(layer):
                    action.decide_again(request)
        action.request.secrets = ()  # a tool that does not run needs none


def restore_usage(action: Action[Any], record: Record) -> None:
    """Charge what the recorded call was charged. The client that reported it is not reached in a replay."""
    usage = genai.model(record.span).usage if record.call.kind == "model" else None
    if isinstance(action, ModelAction) and usage and is_known(usage.billed()):
        action.billed["recorded"] = usage.billed()


def restore_decision(action: Action[Any], call: CallData) -> None:
    """Puts the recorded decision on the replay's span, when no policy is there to decide again."""
    if call.decision:
        action.span.add(decision_attributes(call.decision))
        if call.denial and call.decision.blocks and not call.turned_away and not call.hands_off:
            action.span.add({semconv.POLICY_STAGE: "result"})
    if call.approval:
        outcome, by = call.approval
        action.span.add(
            {semconv.APPROVAL_OUTCOME: outcome, **({semconv.APPROVAL_APPROVER: by} if by else {})}
        )


def failure(call: CallData, builder: Builder) -> Exception | None:
    if call.denial:
        return PolicyDenied(call.denial.decision, call.denial.subject)
    return builder.error(call.error) if call.error else None


def substitute(
    action: Action[Any], record: Record, builder: Builder, stop: Callable[[str], NoReturn]
) -> gate.Substitute | Exception:
    """The recorded result in its framework's shape, or the recorded error."""
    call = record.call
    error = failure(call, builder)
    if call.items is not None:
        return gate.Substitute(_stream(builder.value(call.items), error, call, builder, stop))
    if error:
        return error
    if call.result is not msgspec.UNSET:
        return gate.Substitute(action.call.load(builder.value(call.result)))

    async def wait() -> None:
        """Waits to be cancelled, as the recorded call was by a time limit or a sibling's failure."""
        await asyncio.sleep(max(record.span.end - record.span.start, 0) / 1e9 + PATIENCE)
        stop(NO_RESULT)

    if call.ending != "cancelled" or not _in_a_task():
        stop(NO_RESULT)
    return gate.Substitute((), wait)


def _stream(
    items: list[Any],
    error: Exception | None,
    call: CallData,
    builder: Builder,
    stop: Callable[[str], NoReturn],
) -> Generator[Any, Any, Any]:
    for item in items:  # noqa: UP028 - a list cannot be sent to
        yield item
    if error:
        raise error
    if call.result is msgspec.UNSET:
        stop("is read further than when it was recorded")
    return builder.value(call.result) if call.returned else None


def _in_a_task() -> bool:
    try:
        return asyncio.current_task() is not None
    except RuntimeError:
        return False
