"""Approval through LangGraph's `interrupt`. The wait is a checkpoint, so it can outlive the process."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from langgraph.types import Interrupt, interrupt

from mawl import Approval, ApprovalRequest, MawlError
from mawl.gate import warn_once
from mawl_instrumentations.langgraph import nodes

__all__ = ["answer", "ask_by_interrupt"]

_CALL = ("agent", "kind", "name", "arguments")
_AGAIN = "The last answer was not for this call. Resume with answer(interrupt, approved=...)."


def ask_by_interrupt(request: ApprovalRequest) -> Approval:
    """An approver that pauses the graph. Resume it with `Command(resume=answer(...))`.

    A resumed node runs from its start and may arrive at other arguments, so an answer counts only if it
    repeats the call that it is for. Any other is met with a new interrupt.
    """
    node = nodes.running.get()
    is_tool = request.kind == "tool"
    if node and (node.is_shared or (is_tool and node.tool_approved)):
        problem = "ask_by_interrupt refuses a call that shares its node: resuming would repeat the others"
        warn_once(problem)
        raise MawlError(problem)
    call = {key: getattr(request, key) for key in _CALL}
    question = {"type": "mawl.approval", "version": 1, **call, "rule": request.rule, "reason": request.reason}
    reply = interrupt(question)
    while not (isinstance(reply, Mapping) and all(reply.get(key) == call[key] for key in _CALL)):
        if reply is False:
            return Approval(False)
        reply = interrupt({**question, "note": _AGAIN})
    approved, by = reply.get("approved") is True, reply.get("by")
    if node and is_tool:
        node.tool_approved = approved
    return Approval(approved, by if isinstance(by, str) else None)


def answer(
    question: Interrupt | Mapping[str, Any], *, approved: bool, by: str | None = None
) -> dict[str, Any]:
    """The value to resume with. `question` is the interrupt that was shown, or its `value`."""
    shown = question.value if isinstance(question, Interrupt) else question
    return {**{key: shown[key] for key in _CALL}, "approved": approved, "by": by}
