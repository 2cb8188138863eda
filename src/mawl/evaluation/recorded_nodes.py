"""Says which agent a recorded step would have been, or have acted for, under a policy's `nodes`."""

from __future__ import annotations

from mawl import semconv as sc
from mawl.policy.nodes import NodeOwners, agent_names
from mawl.policy.schema import Policy
from mawl.traces.model import Step


class RecordedNodes:
    def __init__(self, policy: Policy) -> None:
        self._owner, self._is_named = NodeOwners([policy]).owner, agent_names([policy])

    def agent_of(self, step: Step) -> str | None:
        """The agent that an agent run is, if it is a listed node, or a graph that has no others."""
        if isinstance(node := step.attributes.get(sc.NODE_NAME), str):
            return self._owner(node, step.name)
        owners = set(map(self.caller_of, step.children))
        return owners.pop() if len(owners) == 1 and not self._is_named(step.name) else None

    def caller_of(self, step: Step) -> str | None:
        """The agent that makes a call, if a listed node does."""
        node = step.attributes.get(sc.NODE_CALLER)
        return self._owner(node) if isinstance(node, str) else None

    def doubt(self, step: Step) -> str | None:
        """Why what happens in this step might have been decided for another agent."""
        get = step.attributes.get
        if step.kind == "workflow" and isinstance(node := get(sc.NODE_NAME), str) and self._owner(node):
            return f"the subgraph {node} was not recorded as one agent"
        # Since mawl has marked nodes, it has counted each agent's children.
        if (
            step.kind == "agent"
            and get(sc.CHILDREN) is None
            and self._owner(step.name) not in (None, step.name)
        ):
            return f"the trace does not say whether {step.name} is a graph's node"
        return None


def graph_of(step: Step) -> Step | None:
    """The graph that a node's step is in, or the one that has that as a subgraph."""
    graph = step.parent
    while graph and (above := graph.parent) and graph.kind == above.kind == "workflow" and not above.plumbing:
        graph = above
    return graph
