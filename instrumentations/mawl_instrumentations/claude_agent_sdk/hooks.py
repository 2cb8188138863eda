"""The hooks that mawl adds to a session, and its watch on those of the app."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from claude_agent_sdk import PermissionResultAllow, PermissionResultDeny

from mawl import gate
from mawl.gate import field
from mawl_instrumentations.claude_agent_sdk.calls import Json
from mawl_instrumentations.claude_agent_sdk.session import Session

Callback = Callable[..., Awaitable[Any]]
Matchers = dict[str, list[Json]]

_PATIENCE = 7 * 24 * 3600  # seconds. An approver may take long, and has a limit of its own in the policy.


def added(session: Session, theirs: Matchers) -> Matchers:
    """The app's hooks with ours. By default the CLI takes a hook that fails for one that has no objection."""
    hooks = {event: list(matchers) for event, matchers in theirs.items()}
    hooks["PreToolUse"] = [
        {**matcher, "hooks": [partial(_watched, session, hook) for hook in matcher["hooks"]]}
        for matcher in hooks.get("PreToolUse", ())
    ]
    ours = {
        "PreToolUse": _before,
        "PostToolUse": _after,
        "PostToolUseFailure": _failed,
        "SubagentStart": _started,
        "SubagentStop": _stopped,
    }
    for event, hook in ours.items():
        matcher: Json = {"hooks": [partial(hook, session)], "timeout": _PATIENCE}
        if session.enforcing and hook in (_before, _after):
            matcher["on_failure"] = "block"
        hooks.setdefault(event, []).append(matcher)
    return hooks


async def _before(session: Session, asked: Json, *_: object) -> Json:
    return _verdict((await session.decide(asked)).refusal)


def _verdict(refusal: Exception | None) -> Json:
    if refusal is None:
        return {}  # "allow" would skip the app's own permissions
    denial = {"permissionDecision": "deny", "permissionDecisionReason": str(refusal)}
    return {"hookSpecificOutput": {"hookEventName": "PreToolUse", **denial}}


async def _watched(session: Session, hook: Callback, asked: Json, *rest: object) -> Any:
    answer = await hook(asked, *rest)
    if (arguments := field(answer, "hookSpecificOutput", "updatedInput")) is None:
        return answer
    use = await session.decide(asked)
    await session.decide_again(use, arguments)
    return _verdict(use.refusal) or answer


async def permitting(session: Session, can_use_tool: Callback, name: str, given: Json, context: Any) -> Any:
    answer = await can_use_tool(name, given, context)
    use = session.uses.get(context.tool_use_id)
    if use and isinstance(answer, PermissionResultAllow):
        await session.decide_again(use, given if answer.updated_input is None else answer.updated_input)
        if use.refusal:
            return PermissionResultDeny(message=str(use.refusal))
    return answer


async def _after(session: Session, told: Json, *_: object) -> Json:
    denied = session.end(told["tool_use_id"], told.get("tool_response"))
    if denied is None:
        return {}
    if not told["tool_name"].startswith("mcp__"):  # a built-in tool's result cannot be replaced with text
        return {"continue_": False, "stopReason": str(denied)}
    withheld = [{"type": "text", "text": str(denied)}]
    return {"hookSpecificOutput": {"hookEventName": "PostToolUse", "updatedMCPToolOutput": withheld}}


async def _failed(session: Session, told: Json, *_: object) -> Json:
    session.end(told["tool_use_id"], gate.Outcome(told.get("error"), "tool_error"))
    return {}


async def _started(session: Session, told: Json, *_: object) -> Json:
    await session.start_agent(told)
    return {}


async def _stopped(session: Session, told: Json, *_: object) -> Json:
    session.stop_agent(told["agent_id"], gate.Outcome(told.get("last_assistant_message")))
    return {}
