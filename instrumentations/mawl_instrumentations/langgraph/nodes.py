"""One run of a node. It is an agent, or it acts for the agent that had control before it."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterator
from contextlib import nullcontext, suppress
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
        self.owner = None if self.layout.closed else gate.agent_of_node(self.name)
        self.agent = self.owner or self.name  # its name, if it is an agent
        self.outer = running.get()  # the node that runs this one's graph
        self.route = run.route_to(task)
        self.holder = self.route.holder
        self.is_agent = False
        self.ran_agent = False  # it has run a graph that is one
        self.sent_on_by: Holder | None = None  # an agent that it awaited, and that chose the next node
        self.body = gate.Position()  # where the node's own code runs
        self.tool_approved = False
        is_owned = self.owner is not None and self.owner == self.layout.agent
        if is_owned or (self.layout.agent and not (self.owner or self.layout.runs_tools(self.name))):
            self.holder = None  # back in the hands of the agent that the graph is
        # Whether a graph that its code runs is a delegate. If a tool sent control here, it has handed over.
        is_handed = self.holder is not None and (self.holder.name, self.name) in run.decided
        has_caller = bool(self.owner or self.layout.agent or self.holder)
        self.awaits = has_caller and not is_handed and self.layout.awaits(self.name)

    def opening(self) -> StateAgent | None:
        """The agent to start before the node's code runs."""
        holder, layout = self.holder, self.layout
        if layout.is_subgraph(self.name):
            return None
        agent = layout.agent_at(self.name)
        self.is_agent = (
            agent == self.agent if agent else self._hands_off(list(layout.destinations(self.name)))
        )
        if self.is_agent and not (holder and holder.name == self.agent):
            return self.as_agent()
        if holder is None or (holder.inside and (holder in self.run.open or not self.is_agent)):
            return None
        *before, name = self.run.position.route_to(holder.task) or (holder.name,)
        handed_by = self.run.position.retrace(before) if before else None
        node = self.name if self.is_agent else None  # it carries on
        return StateAgent(name, self.task.input, handed_by=handed_by, approved=True, node=node)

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
        if plain and self.holder and self.holder.name == self.agent and self.holder in self.run.open:
            self.is_agent = True
        return self.as_agent() if plain and not self.is_agent else None

    def as_agent(self) -> StateAgent:
        self.is_agent = True
        return self.arriving(StateAgent(self.agent, self.task.input, node=self.name))

    @property
    def hand_off(self) -> Route:
        return self.route if self.route.chosen else self.run.entry

    def arriving(self, call: StateAgent) -> StateAgent:
        """Say who, if anyone, hands control to an agent that starts at this node."""
        route, before_it = self.hand_off, self.route.holder
        if self.owner == call.name and before_it and before_it.name == call.name and before_it.inside:
            call.handed_by = before_it.task  # from one of its own nodes, so the gate goes on with that run
        elif route.holder and route.holder.name != call.name:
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
        self._marked = nullcontext() if self.layout.closed else gate.in_node(self.name)
        self._marked.__enter__()

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._marked.__exit__(None, None, None)
        gate.Passage.deactivate(self._tokens[1])
        with suppress(ValueError):  # the garbage collector is closing it, in another context
            running.reset(self._tokens[0])
        del self._tokens
        if error is None:
            return
        if self.is_agent and self.holder:
            self.run.release(self.holder, error)
        if self.outer and gate.ending_of(error) == "ok":  # its `Command` is for the graph above
            is_delegate = self.outer.is_agent or self.run.is_indirect
            if self.outer.awaits or (is_delegate and self.layout.sees_answers):
                self.outer.sent_on_by = self.holder or self.run.own
            elif self.holder and not self.outer.is_agent:
                self.outer.cede(self.holder)

    def drop_writes(self) -> None:
        """LangGraph would save a refused `goto`, and follow it when the run is resumed."""
        kept = [write for write in self.task.writes if write[0] == "__resume__"]
        self.task.writes.clear()
        self.task.writes.extend(kept)

    def end(self) -> None:
        if self.is_agent and self.holder:
            self.holder.update = self.layout.update_in(self.task.writes)
        if self.sent_on_by and self.sent_on_by.name != self._acting_for:  # its ceiling must bind the next
            nexts = {self.layout.agent_at(name) for name, _ in self.layout.targets(self.task.writes)}
            if nexts != {self._acting_for}:
                self.holder = self.sent_on_by
        self.run.holders[self.task.id] = self.holder

    @property
    def _acting_for(self) -> str | None:
        return self.holder.name if self.holder else self.layout.agent

    def agents_for(self, command: Any) -> Iterator[str]:
        """The agents that a tool's `Command` passes control to."""
        node = self.outer if command.graph == command.PARENT else self
        if node is None or command.graph not in (None, command.PARENT):
            return  # each is decided when it starts
        caller = gate.Position().task.actor.name
        for goto in command.goto if isinstance(command.goto, list | tuple) else [command.goto]:
            target: Any = getattr(goto, "node", goto)
            agent = (
                node.layout.agent_at(target) or gate.agent_of_node(target) or node.layout.agent_run_by(target)
            )
            goes_back = node is not self and node.awaits and agent == node._acting_for
            if agent and agent != caller and not goes_back:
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
        if self.awaits or (self.holder and self.layout.runs_tools(self.name)):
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
