"""When a delegation is put to the policy, and in what form. The gate and a preview both go by this.

A delegation is decided once, as early as its target is known: with the tool call that asks for it, or when
that call turns out to hand off, or else when the agent starts.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from mawl.context.actors import Actor
from mawl.policy.request import Request

# Given an agent's name and depth, the protected items in its input that it does not own.
Carried = Callable[[str, int], tuple[str, ...]]


def of_tool_call(
    call: Request, *, named: str | None, marked: str | None, handed_off: bool | None, carried: Carried
) -> Request:
    """A tool call as a delegation, to the target that its framework has `named` or a policy `marked`."""
    target = named or marked
    assert target
    return replace(
        call,
        kind="delegate",
        name=target,
        via=call.name,
        marked=not named,
        handed_off=handed_off,
        carries=carried(target, call.actor.depth + 1),
    )


def of_late_hand_off(first: Request, tool: str, target: str, carried: Carried) -> Request:
    """The further request for a tool call that was decided as `first`, and has turned out to pass control."""
    return replace(
        first,
        kind="delegate",
        name=target,
        via=tool,
        marked=False,
        handed_off=True,
        carries=carried(target, first.actor.depth + 1),
        server=None,
        secrets=(),
    )


def start_agent(
    start: Request,
    *,
    asked: Request | None,
    around: Actor,
    carried: Carried,
    withholds: Callable[[str, str], bool],
) -> tuple[Actor, Request | None]:
    """The actor of an agent that starts, and the request if its start is still to be decided.

    Args:
        start: The start as a delegation by its caller.
        asked: The same delegation, if it has been decided with a tool call.
        around: The actor in whose code it starts. After a hand-off, that is not the caller.
        withholds: Whether the policy keeps a protected item from an agent.
    """
    if asked and asked.hands_back and not start.handed_off:
        asked = None  # it was let through as a possible hand-back, and is none
    if asked:
        start.key = asked.key  # what a later delegation to it will be compared by
    actor = start.actor.start(start.name, handed_off=bool(start.handed_off), task=start.key)
    # A hand-off's target also reads what the workflow's other agents have left in the shared state.
    actor.tainted |= around.tainted
    actor.injected |= around.injected
    actor.turn = actor.turn or around.turn
    actor.inner_turns = max(actor.inner_turns, around.inner_turns, key=len)
    start.carries = carried(start.name, actor.depth)
    is_decided = asked and not any(withholds(start.name, item) for item in start.carries)
    return actor, None if is_decided else start
