"""The node of a graph that the code is in, and the agent that the policy says that node is."""

from __future__ import annotations

from contextlib import suppress
from contextvars import ContextVar, Token
from functools import lru_cache
from typing import TYPE_CHECKING

from mawl.gate import runtime

if TYPE_CHECKING:
    from mawl.policy.enforcer import Enforcer
    from mawl.policy.nodes import NodeOwners

_node: ContextVar[InNode | None] = ContextVar("mawl.node", default=None)


class InNode:
    """A block of a node's code. `agent` is the framework's name for the agent that the node only runs."""

    __slots__ = ("_token", "agent", "inside", "name")

    def __init__(self, name: str, inside: object, agent: str | None) -> None:
        self.name, self.inside, self.agent = name, inside, agent

    def __enter__(self) -> None:
        self._token: Token[InNode | None] = _node.set(self)

    def __exit__(self, *_: object) -> None:
        with suppress(ValueError):  # the garbage collector is closing it, in another context
            _node.reset(self._token)
        del self._token


def node_around(parent: object) -> InNode | None:
    """The node whose own code makes a call, given the call that it is made in."""
    node = _node.get()
    return node if node is not None and node.inside is parent else None


def agent_of_node(node: str, agent: str | None = None) -> str | None:
    """The agent that a policy's `nodes` say this is. `agent` is the framework's name for the one there."""
    setup = runtime.setup
    return _owners(setup.enforcer).owner(node, agent) if setup and setup.enforcer else None


@lru_cache(1)
def _owners(enforcer: Enforcer) -> NodeOwners:
    from mawl.policy.nodes import NodeOwners

    return NodeOwners([engine.policy for engine in enforcer.engines])
