"""Which graphs, and which of their nodes, are agents. `docs/frameworks/langgraph.md` gives the rules."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from functools import cached_property
from typing import Any

from mawl.gate import agent_of_node, field, name_of_unnamed, policy_names, recorded_before
from mawl_instrumentations.langgraph.content import is_a
from mawl_instrumentations.langgraph.survey import is_graph, is_tool_node, survey

START, END = "__start__", "__end__"
TASKS = "__pregel_tasks"  # the channel of each `Send`
UNNAMED = "LangGraph"
_PREBUILT = (
    "langgraph.prebuilt.chat_agent_executor",
    "langchain.agents.factory",
    "langchain.agents.react_agent",  # in the pre-releases of 1.0, as is the next
    "langchain.agents.middleware_agent",
)


class Layout:
    """A graph, read against the policy in force. `host` names the node, tool or agent that runs it."""

    def __init__(self, graph: Any, host: str | None = None, *, is_the_node: bool = False) -> None:
        self.graph = graph
        nodes = graph.nodes if is_a(graph, "langgraph.pregel", "Pregel") else {}
        self.nodes = {name: node for name, node in nodes.items() if name != START}
        self._builder = graph.builder if is_a(graph, "langgraph.graph.state", "CompiledStateGraph") else None
        own = None if graph.name == UNNAMED else graph.name
        if is_the_node and host and own and policy_names(host) and not policy_names(own):
            own = None  # the policy knows it by its node's name
        self.owner = agent_of_node(host, own) if is_the_node and host else None  # by the policy's `nodes`
        self.name: str | None = self.owner or own or host
        self.sees_answers = not recorded_before(3)  # as mawl did not when those recordings were made

    @cached_property
    def agent(self) -> str | None:
        """The agent that the whole graph is; None for a workflow."""
        if self.closed:
            return self.name or self._unnamed()
        if self.owner or (self.name and self.name not in self.nodes and policy_names(self.name)):
            return self.name
        if any(owners := set(map(agent_of_node, self.nodes))):
            return owners.pop() if len(owners) == 1 else None
        models = [name for name, node in self.nodes.items() if survey(node).model]
        name = self.name or next(iter(models), None) or self._unnamed()
        others = (n for n in self.nodes if n != name and (policy_names(n) or self._leads(n, models)))
        if len(models) > 1 or any(others) or any(survey(node).graphs for node in self.nodes.values()):
            return None
        has_tool_node = any(is_tool_node(node.bound) for node in self.nodes.values())
        return name if has_tool_node or (models and any(map(self.runs_tools, self.nodes))) else None

    def _unnamed(self) -> str:
        """By its builder, which all copies of a graph share."""
        return name_of_unnamed(self.graph, "agent", self._builder)

    @cached_property
    def closed(self) -> bool:
        """Whether its nodes are not the app's: it is prebuilt, or runs elsewhere."""
        makers = (field(node, "bound", "func", "__module__") for node in self.nodes.values())
        return not self.nodes or any(maker in _PREBUILT for maker in makers)

    def agent_at(self, name: str) -> str | None:
        """The agent that starts when a node does, as far as can be told beforehand."""
        if self.closed or name not in self.nodes:
            return None
        node = self.nodes[name]
        if is_graph(node.bound):
            return Layout(node.bound, name, is_the_node=True).agent
        if owner := agent_of_node(name):
            return None if owner == self.agent else owner
        if name != self.agent and policy_names(name):
            return name
        found = survey(node)
        if found.model and not self.agent:
            return name
        return None if not found.graphs or self.awaits(name) else self.agent_run_by(name)

    def agent_run_by(self, name: str) -> str | None:
        """The agent that a node's code refers to, if it refers to just one."""
        graphs = survey(self.nodes[name]).graphs if name in self.nodes and not self.closed else ()
        return Layout(graphs[0], name).agent if len(graphs) == 1 else None

    def awaits(self, name: str) -> bool:
        """Whether a node gets answers for the agent before it, so that a graph that it runs is a delegate.

        Any other node that runs a graph stands for that graph.
        """
        if (
            self.closed
            or not self.sees_answers
            or (found := survey(self.nodes[name])).model
            or self.is_subgraph(name)
        ):
            return False
        if not agent_of_node(name) and (policy_names(name) or name in (graph.name for graph in found.graphs)):
            return False
        return found.answers or self._goes_back(name, found.graphs)

    def _goes_back(self, name: str, graphs: tuple[Any, ...]) -> bool:
        """Whether a node runs named agents and can only go back to the model's node that chose it."""
        if not graphs or any(graph.name == UNNAMED for graph in graphs):
            return False
        if len(ends := self._ways_from(name) - {END}) != 1:
            return False
        (caller,) = ends
        is_model = caller in self.nodes and survey(self.nodes[caller]).model
        return is_model and name in self._ways_from(caller) and not self.is_fixed(caller, name)

    def _ways_from(self, name: str) -> set[str]:
        """Where the graph says that control may go next. A branch that does not say may go anywhere."""
        if self._builder is None:
            return set()
        ways = {*self.destinations(name), *(end for start, end in self._builder.edges if start == name)}
        for branch in self._builder.branches.get(name, {}).values():
            ways.update(branch.ends.values() if branch.ends else self.nodes)
        return ways

    def is_subgraph(self, name: str) -> bool:
        return name in self.nodes and is_graph(self.nodes[name].bound)

    def runs_tools(self, name: str) -> bool:
        found = survey(self.nodes[name])
        return (found.tools or name == "tools" or (found.answers and self.sees_answers)) and not found.model

    def targets(self, writes: Any) -> Iterator[tuple[str, Any]]:
        """The nodes that a task's writes start, each with its `Send` if it has one."""
        for channel, value in writes:
            if channel == TASKS:
                yield value.node, value
            for node in self.graph.trigger_to_nodes.get(channel, ()):
                yield node, None

    def update_in(self, writes: Any) -> dict[str, Any]:
        """What a task's writes put into the state."""
        routing = self.graph.trigger_to_nodes if self._builder else ()
        return {key: value for key, value in writes if not (key in routing or key.startswith("__"))}

    def is_fixed(self, source: str, target: str) -> bool:
        """Whether the graph's author, and not the node, chose this way."""
        if self._builder is None or (source, target) in self._builder.edges:
            return True
        return any(source in sources and target == end for sources, end in self._builder.waiting_edges)

    def has_branches(self, name: str) -> bool:
        return bool(self._builder and self._builder.branches.get(name))

    def destinations(self, name: str) -> Collection[str]:
        """Where a node has declared that its `Command` may go."""
        declared = self._builder and self._builder.nodes.get(name)
        return (declared and declared.ends) or ()

    def _leads(self, name: str, models: list[str]) -> bool:
        """A node that sends work to the model's node hands off, unless it is part of the tool loop."""
        ends = [end for end in self.destinations(name) if end in self.nodes]
        in_loop = name in models or self.runs_tools(name) or any(map(self.runs_tools, ends))
        return not in_loop and any(end in models for end in ends)
