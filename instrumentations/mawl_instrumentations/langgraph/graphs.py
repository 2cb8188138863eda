"""The patches on LangGraph: graphs, their steps and their nodes."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any
from weakref import ref

from mawl import gate, semconv
from mawl.gate import field
from mawl.patching import Patcher, Proceed
from mawl_instrumentations.langgraph import nodes, threads
from mawl_instrumentations.langgraph.content import LAYER, is_command
from mawl_instrumentations.langgraph.layout import UNNAMED, Layout
from mawl_instrumentations.langgraph.routing import METADATA_KEY, GraphRun, Holder

_EDITED = ("update", "fork")  # checkpoints that no step wrote; the routes are in one before them
_REMOTE = "the tools and models of a RemoteGraph"
_HERE = gate.Passage()


class GraphAgent(nodes.StateAgent):
    run: ref[GraphRun]  # the run holds its calls, and a cycle would keep the graph's state alive

    def read(self, result: Any) -> gate.Outcome:
        return run.outcome() if (run := self.run()) else gate.Outcome()


class GraphWorkflow(gate.WorkflowCall):
    layer = LAYER
    run: ref[GraphRun]

    def read(self, result: Any) -> gate.Outcome:
        return gate.Outcome(paused=bool((run := self.run()) and run.paused))


class Steps(gate.WorkflowCall):
    """Current while the graph runs, inside its agent's or workflow's span, so that its steps can find it."""

    layer = LAYER
    run: ref[GraphRun]


class Unread(gate.Collector):
    """What a graph streams depends on the mode asked for. Its answer is read from its final state."""

    def add(self, item: Any) -> None:
        pass


def _graph(stream: Callable[..., Any], proceed: Proceed, self: Any, input: Any, config: Any) -> Any:
    thread = threads.conversation(self, input, config)
    passed = partial(threads.passed, input, config, proceed.kwargs.get("context"))
    return _through(partial(stream, collector=Unread()), proceed, self, input, thread, passed)


def _through(
    way: Callable[..., Any],
    proceed: Proceed,
    graph: Any,
    given: Any,
    thread: gate.Conversation | None = None,
    passed: Callable[[], Any] | None = None,
) -> Any:
    at = nodes.acting()
    with at.active():
        here = gate.Position()
    around = nodes.running.get()
    node = around if around and around.body.is_current and not around.layout.closed else None
    # Run by a node that neither is an agent nor awaits it for one, the graph takes that node's place.
    host = node if node and not (node.is_agent or node.awaits) else None
    is_the_node = bool(host and host.layout.is_subgraph(host.name))
    if host and host.owner and not is_the_node:
        host = None
    if node and node.awaits:
        layout = _layout_of_delegate(graph, node.name, _agent_around(here))
    else:
        layout = Layout(graph, host.name if host else _name_around(here), is_the_node=is_the_node)
    run = GraphRun(layout, is_indirect=bool(around and not node))
    name = layout.name or UNNAMED
    call: GraphAgent | GraphWorkflow
    if layout.agent is None:
        call = GraphWorkflow(name)
    elif not host and layout.agent == _agent_around(here):
        call = GraphWorkflow(name, traced=False)
    else:
        call = GraphAgent(layout.agent, given)
    steps, call.conversation = Steps(name, traced=False), thread
    call.run = steps.run = ref(run)
    call.passed = passed
    call.human = ([given.resume, given.update] if is_command(given) else given) or ""
    if host:
        at = host.run.position
        call.attributes = {semconv.NODE_NAME if is_the_node else semconv.NODE_CALLER: host.name}
        if isinstance(call, GraphAgent):
            call.node = host.name if is_the_node else None
            host.arriving(call)
        else:
            run.entry = host.hand_off

    def start() -> Any:  # this closure is what keeps the run alive
        if around and run.layout.agent:
            inside = gate.Position()
            run.own = Holder(inside.task, inside)
            if host:
                host.cede(run.own)
        return way(steps, proceed)

    return way(call, start, at=at)


def _layout_of_delegate(graph: Any, node: str, caller: str | None) -> Layout:
    """One with no name goes by its model's node or its variable, unless it would then pass for its caller."""
    layout = Layout(graph)
    if layout.name is None and layout.agent is None:
        layout.name = gate.name_of_unnamed(graph, node, field(graph, "builder"))
    return Layout(graph, node) if graph.name == UNNAMED and layout.agent == caller else layout


def _agent_around(here: gate.Position) -> str | None:
    call = here.call
    return call.name if isinstance(call, gate.AgentCall) else None


def _name_around(here: gate.Position) -> str | None:
    """What to call a graph that has no name: the delegate that its tool is marked with, or that tool."""
    if isinstance(here.call, gate.ToolCall):
        return next(iter(here.expected_agents), here.call.name)
    return _agent_around(here)


def _current_run() -> GraphRun | None:
    call = gate.current_call()
    return call.run() if isinstance(call, Steps) else None


def _attach(loop: Any) -> GraphRun | None:
    if run := _current_run():
        run.loop, run.position = loop, gate.Position()
        loop.stack.push(lambda _, error, __: run.close(error))
    return run


def _enter(proceed: Proceed, self: Any) -> Any:
    entered = proceed()
    if run := _attach(self):
        metadata, earlier = self.checkpoint_metadata, self.prev_checkpoint_config
        read = self.checkpointer and self.checkpointer.get_tuple
        while metadata.get("source") in _EDITED and earlier and (saved := read(earlier)):
            metadata, earlier = saved.metadata, saved.parent_config
        run.restore(metadata)
    return entered


async def _aenter(proceed: Proceed, self: Any) -> Any:
    entered = await proceed()
    if run := _attach(self):
        metadata, earlier = self.checkpoint_metadata, self.prev_checkpoint_config
        read = self.checkpointer and self.checkpointer.aget_tuple
        while metadata.get("source") in _EDITED and earlier and (saved := await read(earlier)):
            metadata, earlier = saved.metadata, saved.parent_config
        run.restore(metadata)
    return entered


def _checkpoint(proceed: Proceed, self: Any, metadata: Any) -> Any:
    run = _current_run()
    stepped = metadata is not self.checkpoint_metadata and metadata.get("source") == "loop"
    if run and run.loop is self and stepped and not run.layout.closed:
        run.step()
        if run.routes and self.checkpointer:
            metadata[METADATA_KEY] = run.save()
    return proceed()


def _sync_node(proceed: Proceed, task: Any) -> Any:
    if node := _node_for(task):
        return nodes.run_node(node, proceed)
    return gate.run(_task_agent(task), proceed) if _is_named_task(task) else proceed()


async def _async_node(proceed: Proceed, task: Any) -> Any:
    if node := _node_for(task):
        return await nodes.arun_node(node, proceed)
    return await (gate.arun(_task_agent(task), proceed) if _is_named_task(task) else proceed())


def _node_for(task: Any) -> nodes.Node | None:
    run = _current_run()
    return nodes.Node(run, task) if run and task.name in run.layout.nodes else None


def _is_named_task(task: Any) -> bool:
    """Whether this is a `@task` function that the policy calls an agent."""
    return task.path[-1] is True and bool(gate.agent_of_node(task.name) or gate.policy_names(task.name))


def _task_agent(task: Any) -> gate.AgentCall:
    args, kwargs = task.input
    return nodes.StateAgent(task.name, [*args, *kwargs.values()], node=task.name)


def _remote(stream: Callable[..., Any], proceed: Proceed, self: Any, input: Any) -> Any:
    gate.unseen(_REMOTE)
    return _through(partial(stream, collector=Unread()), proceed, self, input)


def _remote_events(way: Callable[..., Any], proceed: Proceed, self: Any, input: Any, version: str) -> Any:
    """The third protocol goes round `stream`. Its run starts when the handle that it returns is entered."""
    if version != "v3":
        return proceed()
    gate.unseen(_REMOTE)
    return _through(way, proceed, self, input)


def _call(call: gate.Call, proceed: Callable[[], Any], at: gate.Passage = _HERE) -> Any:
    with at.active():
        return gate.run(call, proceed)


async def _acall(call: gate.Call, proceed: Callable[[], Any], at: gate.Passage = _HERE) -> Any:
    with at.active():
        return await gate.arun(call, proceed)


def install(patch: Patcher) -> None:
    from langgraph.errors import GraphBubbleUp, ParentCommand

    gate.steering.update({GraphBubbleUp: "interrupted", ParentCommand: "ok"})
    patch.intercept("langgraph.pregel:Pregel.stream", partial(_graph, gate.stream))
    patch.intercept("langgraph.pregel:Pregel.astream", partial(_graph, gate.astream))
    patch.intercept("langgraph.pregel._loop:SyncPregelLoop.__enter__", _enter)
    patch.intercept("langgraph.pregel._loop:AsyncPregelLoop.__aenter__", _aenter)
    patch.intercept("langgraph.pregel._loop:PregelLoop._put_checkpoint", _checkpoint)
    patch.intercept("langgraph.pregel._runner:run_with_retry", _sync_node)
    patch.intercept("langgraph.pregel._runner:arun_with_retry", _async_node)


def install_for_builders(patch: Patcher) -> None:
    makers = "langgraph", "langchain", "deepagents", "typing_extensions", "warnings", "_py_warnings"
    gate.watch_agents(patch, "langgraph.graph.state:StateGraph.compile", *makers)


def install_for_remote(patch: Patcher) -> None:
    remote = "langgraph.pregel.remote:RemoteGraph"
    patch.intercept(f"{remote}.stream", partial(_remote, gate.stream))
    patch.intercept(f"{remote}.astream", partial(_remote, gate.astream))
    if patch.since("1.2.3"):
        patch.intercept(f"{remote}.stream_events", partial(_remote_events, _call))
        patch.intercept(f"{remote}.astream_events", partial(_remote_events, _acall))
