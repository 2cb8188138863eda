"""How a delegation that a tool call asked for reaches the agent that it starts."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from mawl.gate.calls import AgentCall, ToolCall
from mawl.gate.tasks import Task

if TYPE_CHECKING:
    from mawl.gate.action import Action


@dataclass(slots=True)
class Ticket:
    """Good for one start of one agent."""

    caller: Task
    via: Action[ToolCall] | None
    handed_off: bool
    decided: bool  # false: the delegate's start is still to be put to the policy


def surroundings(action: Action[Any] | None) -> Iterator[Action[Any]]:
    """An action and those around it, as far as the nearest tool call or agent."""
    while action:
        yield action
        if isinstance(action.call, ToolCall | AgentCall):
            break
        action = action.parent


def claim(name: str, place: Action[Any] | None) -> Ticket | None:
    for action in surroundings(place):
        if ticket := action.tickets.pop(name, None):
            return ticket
    return None


def leave_for_sibling(name: str, ticket: Ticket, origin: Action[Any]) -> None:
    """A hand-off's target starts beside the agent that handed off, so its ticket waits around that agent."""
    agent: Action[Any] | None = origin
    while agent and not isinstance(agent.call, AgentCall):
        agent = agent.parent
    if places := list(surroundings(agent.parent if agent else origin.parent)):
        places[-1].tickets[name] = ticket
