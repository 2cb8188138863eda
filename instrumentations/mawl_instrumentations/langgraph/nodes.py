"""One run of a node. It is an agent, or it acts for the agent that had control before it."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress
from contextvars import ContextVar
from typing import Any

from mawl import gate
from mawl.gate import contextmanager, field
from mawl_instrumentations.langgraph.content import LAYER, answer_in, task_in
from mawl_instrumentations.langgraph.routing import GraphRun, Holder, Route
from mawl_instrumentations.langgraph.survey import is_tool_node

running: ContextVar[Node | None] = ContextVar("mawl.langgraph.node", default=None)


class StateAgent(gate.AgentCall):
    """An agent whose task and answer are a graph's state."""

    layer = LAYER

    def given(self) -> object:
        return task_in(self.task)

    def read(self, result: Any) -> gate.Outcome:
        return gate.Outcome(answer_in(result))


class Node:
    def __init__(self, run: GraphRun, task: Any) -> None:
        self.run, self.task, self.layout = run, task, run.layout
        self.name: str = task.name
        self.outer = running.get()  # the node that runs this one's graph
        self.route = run.route_to(task)
        self.holder = self.route.holder
        self.is_agent = False
        self.ran_agent = False  # it has run a graph that is one
        self.body = gate.Position()  # where the node's own code runs
        self.tool_approved = False
        if self.layout.agent and not (self.name in self.layout.nodes and self.layout.runs_tools(self.name)):
            self.holder = None  # back in the hands of the agent that the graph is

    def opening(self) -> StateAgent | None:
        """The agent to start before the node's code runs."""
        holder, layout = self.holder, self.layout
        if layout.is_subgraph(self.name):
            return None
        agent = layout.agent_at(self.name)
        self.is_agent = agent == self.name if agent else self._hands_off(list(layout.destinations(self.name)))
        if self.is_agent and not (holder and holder.name == self.name):
            return self.as_agent()
        if holder is None or (holder.inside and (holder in self.run.open or not self.is_agent)):
            return None
        *before, name = self.run.position.route_to(holder.task) or (holder.name,)
        handed_by = self.run.position.retrace(before) if before else None
        return StateAgent(name, self.task.input, handed_by=handed_by, approved=True)  # it carries on

    def closing(self) -> StateAgent | None:
        """The agent that a node turns out to have been, if it has handed off by `Command`."""
        if self.is_agent or self.ran_agent or self.layout.has_branches(self.name):
            return None
        targets = self.layout.targets(self.task.writes)
        chosen = [name for name, _ in targets if not self.layout.is_fixed(self.name, name)]
        return self.as_agent() if self._hands_off(chosen) else None

    def before_model(self) -> StateAgent | None:
        """The agent that a node turns out to be, if it calls a model that could not be seen beforehand."""
        plain = self.body.is_current and not (self.is_agent or self.layout.agent)
        if plain and self.holder and self.holder.name == self.name and self.holder in self.run.open:
            self.is_agent = True
        return self.as_agent() if plain and not self.is_agent else None

    def as_agent(self) -> StateAgent:
        self.is_agent = True
        return self.arriving(StateAgent(self.name, self.task.input))

    @property
    def hand_off(self) -> Route:
        return self.route if self.route.chosen else self.run.entry

    def arriving(self, call: StateAgent) -> StateAgent:
        """Say who, if anyone, hands control to an agent that starts at this node."""
        route = self.hand_off
        if route.holder and route.holder.name != call.name:
            call.handed_by, call.approved = route.holder.task, route.approved
        elif route.holder and (before := self.run.position.route_to(route.holder.task)[:-1]):
            call.handed_by, call.approved = self.run.position.retrace(before), True  # it carries on
        return call

    @contextmanager
    def starting(self) -> Iterator[None]:
        """Agents start side by side, in the graph's place. An approver there may call `interrupt`."""
        from langchain_core.runnables.config import var_child_runnable_config

        token = var_child_runnable_config.set(self.task.config)
        try:
            with self.run.position.active():
                yield
        except BaseException:
            self.is_agent = False  # so that a node that catches the refusal is refused again
            raise
        finally:
            var_child_runnable_config.reset(token)

    def start(self, call: StateAgent | None) -> None:
        if call:
            with self.starting():
                self._take(gate.begin(call))

    async def astart(self, call: StateAgent | None) -> None:
        if call:
            with self.starting():
                self._take(await gate.abegin(call))

    def cede(self, holder: Holder) -> None:
        """Wherever control goes after this node, it comes from an agent that ran inside it."""
        self.holder, self.ran_agent = holder, True

    def _take(self, passage: gate.Passage) -> None:
        with passage.active():
            inside = gate.Position()
        self.holder = Holder(inside.task, inside, passage)
        self.run.open.append(self.holder)

    def __enter__(self) -> None:
        """Around the node's own code."""
        inside = self.holder and not self.layout.is_subgraph(self.name) and self.holder.inside
        self._tokens = running.set(self), (inside or gate.Passage()).activate()
        self.body = gate.Position()

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        gate.Passage.deactivate(self._tokens[1])
        with suppress(ValueError):  # the garbage collector is closing it, in another context
            running.reset(self._tokens[0])
        del self._tokens
        if error is not None and self.holder:
            if self.is_agent:
                self.run.release(self.holder, error)
            if self.outer and not self.outer.is_agent and gate.ending_of(error) == "ok":
                self.outer.cede(self.holder)  # its `Command` is for the graph above

    def drop_writes(self) -> None:
        """LangGraph would save a refused `goto`, and follow it when the run is resumed."""
        kept = [write for write in self.task.writes if write[0] == "__resume__"]
        self.task.writes.clear()
        self.task.writes.extend(kept)

    def end(self) -> None:
        if self.is_agent and self.holder:
            self.holder.update = self.layout.update_in(self.task.writes)
        self.run.holders[self.task.id] = self.holder

    def agents_for(self, command: Any) -> Iterator[str]:
        """The agents that a tool's `Command` passes control to."""
        node = self.outer if command.graph == command.PARENT else self
        if node is None or command.graph not in (None, command.PARENT):
            return  # each is decided when it starts
        caller = gate.Position().task.actor.name
        for goto in command.goto if isinstance(command.goto, list | tuple) else [command.goto]:
            target: Any = getattr(goto, "node", goto)
            if (agent := node.layout.agent_at(target)) and agent != caller:
                yield agent
                node.run.decided.add((caller, target))

    @property
    def is_shared(self) -> bool:
        """Whether this node, or one around it, makes several tool calls. A resume makes them all again."""
        bound = getattr(self.layout.nodes.get(self.name), "bound", None)
        if bound and is_tool_node(bound) and len(_calls_for(bound, self.task.input)) > 1:
            return True
        return self.outer is not None and self.outer.is_shared

    def _hands_off(self, nodes: list[str]) -> bool:
        if self.layout.agent or not nodes or self.name not in self.layout.nodes:
            return False
        if self.holder and self.layout.runs_tools(self.name):
            return False  # the agent whose tools these are does
        staying = (None, self.holder and self.holder.name)
        return any(self.layout.agent_at(node) not in staying for node in nodes)


def acting() -> gate.Passage:
    """The place for a call made by a node that has become an agent since its code began."""
    node = running.get()
    if node and node.is_agent and node.body.is_current and node.holder and node.holder.inside:
        return node.holder.inside if node.holder.task is not node.body.task else gate.Passage()
    return gate.Passage()


def _calls_for(tool_node: Any, given: Any) -> Any:
    """The calls in a `ToolNode`'s input, which is a state, a list of messages or of calls, or one call."""
    if field(given, "__type") == "tool_call_with_context":
        return [given]
    if not isinstance(given, list):
        given = field(given, vars(tool_node).get("messages_key") or tool_node._messages_key)
    if field(given[-1], "type") == "tool_call":
        return given
    return next(said.tool_calls for said in reversed(given) if hasattr(said, "tool_calls"))


def run_node(node: Node, proceed: Callable[[], Any]) -> Any:
    node.start(node.opening())
    with node:
        result = proceed()
    try:
        node.start(node.closing())
    except BaseException:
        node.drop_writes()
        raise
    node.end()
    return result


async def arun_node(node: Node, proceed: Callable[[], Awaitable[Any]]) -> Any:
    await node.astart(node.opening())
    with node:
        result = await proceed()
    try:
        await node.astart(node.closing())
    except BaseException:
        node.drop_writes()
        raise
    node.end()
    return result
