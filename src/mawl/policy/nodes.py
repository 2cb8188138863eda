"""Which names policies take for agents, and which agent they say that a graph's node is."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache

from mawl.policy.directory import CACHED_NAMES
from mawl.policy.globs import matcher
from mawl.policy.schema import Policy


def agent_names(policies: Iterable[Policy]) -> Callable[[str], bool]:
    """A test of whether they speak of a name as an agent's. A bare `*` speaks of none in particular."""
    mentions: list[str | Sequence[str] | None] = []
    for policy in policies:
        mentions += policy.agents
        mentions += (spec.delegates_to for spec in policy.agents.values())
        mentions += (spec.delegates_to for spec in policy.tools.values())
        mentions += (names for rule in policy.rules for names in (rule.agent, rule.delegate))
    patterns = (name for names in mentions for name in ([names] if isinstance(names, str) else names or ()))
    return matcher(pattern for pattern in patterns if pattern.strip("*"))


class NodeOwners:
    def __init__(self, policies: Sequence[Policy]) -> None:
        # One that only audits must not change whose grants an enforcing one applies.
        self._policies = [policy for policy in policies if policy.mode == "enforce"] or policies
        self.owner = lru_cache(CACHED_NAMES)(self._owner)

    def _owner(self, node: str, agent: str | None = None) -> str | None:
        """The agent whose `nodes` have this one. `agent` is the framework's name for the agent at the node.

        Neither name is given up if that would drop what a policy says of it: an entry of its own, or any
        mention in a policy that does not list the node.
        """
        claims = [(policy, _claim(policy, node)) for policy in self._policies]
        owners = {owner for _, owner in claims if owner}
        if len(owners) != 1:
            return None
        given_up = {node, agent or node} - owners
        for policy, owner in claims:
            if any(map(policy.agents.__contains__ if owner else agent_names([policy]), given_up)):
                return None
        return owners.pop()


def _claim(policy: Policy, node: str) -> str | None:
    """As with entries, an exact name overrides globs, and a later glob an earlier one."""
    listing = {name: spec.nodes for name, spec in policy.agents.items() if spec.nodes}
    exact = (name for name, nodes in listing.items() if node == name or node in nodes)
    by_glob = (name for name, nodes in reversed(listing.items()) if matcher(nodes)(node))
    return next(exact, None) or next(by_glob, None)
