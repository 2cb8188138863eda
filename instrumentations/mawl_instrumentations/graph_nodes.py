"""A graph's node, in the frameworks where it is an agent of theirs or else plain code.

Plain code is no agent unless a policy's `nodes` say so.
"""

from __future__ import annotations

from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing
from typing import Any

from mawl import gate

Events = AsyncGenerator[Any, None]


class NodeAgent(gate.AgentCall):
    """What it returns or yields is the graph's plumbing, and no answer."""

    layer = "node"

    def read(self, result: Any) -> gate.Outcome:
        return gate.Outcome()


def _as_agent(name: str, agent: str | None) -> NodeAgent | None:
    owner = None if agent else gate.agent_of_node(name)
    return NodeAgent(owner, node=name) if owner else None


async def run_node(name: str, agent: str | None, proceed: Callable[[], Awaitable[Any]]) -> Any:
    """`agent` is the name of the framework's agent, if the node is one."""
    if call := _as_agent(name, agent):
        return await gate.arun(call, proceed)
    with gate.in_node(name, agent):
        return await proceed()


async def stream_node(name: str, agent: str | None, proceed: Callable[[], Events]) -> Events:
    call = _as_agent(name, agent)
    with gate.in_node(name, agent):
        async with aclosing(gate.astream(call, proceed, gate.Last()) if call else proceed()) as events:
            async for event in events:
                yield event
