"""The patches on LangGraph: graphs, their steps and their nodes."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from mawl import gate
from mawl.gate import control, runtime
from mawl.patching import Patcher
from mawl_instrumentations.langgraph import nodes
from mawl_instrumentations.langgraph.content import LAYER
from mawl_instrumentations.langgraph.layout import UNNAMED, Layout
from mawl_instrumentations.langgraph.routing import METADATA_KEY, GraphRun, Holder

_EDITED = ("update", "fork")  # checkpoints that no step wrote; the routes are in one before them


class GraphAgent(nodes.StateAgent):
    run: GraphRun

    def read(self, result: Any) -> gate.Outcome:
        return self.run.outcome()


class GraphWorkflow(gate.WorkflowCall):
    layer = LAYER
    run: GraphRun

    def read(self, result: Any) -> gate.Outcome:
        return gate.Outcome(paused=self.run.paused)


class Unread(gate.Collector):
    """What a graph streams depends on the mode asked for. Its answer is read from its final state."""

    def add(self, item: Any) -> None:
        pass


def _graph(stream: Callable[..., Any], wrapped: Any, graph: Any, args: Any, kwargs: Any) -> Any:
    source = wrapped(*args, **kwargs)  # a generator, not yet started
    at = nodes.acting()
    with at.active():
        here = control.Position()
    node = nodes.running.get()
    # Run by a node that is no agent, the graph takes that node's place among the others.
    host = node if node and node.body.is_current and not node.is_agent else None
    if host and host.layout.closed:
        host = None
    is_the_node = bool(host and host.layout.is_subgraph(host.name))
    layout = Layout(graph, host.name if host else _name_around(here), is_the_node=is_the_node)
    run = GraphRun(layout.name or UNNAMED, layout=layout)
    call: GraphAgent | GraphWorkflow
    if layout.agent is None:
        call = GraphWorkflow(run.name)
    elif not host and layout.agent == _agent_around(here):
        call = GraphWorkflow(run.name, traced=False)
    else:
        call = GraphAgent(layout.agent, args[0] if args else kwargs.get("input"))
    call.run = run
    if host:
        at = host.run.position
        if isinstance(call, GraphAgent):
            host.arriving(call)
        else:
            run.entry = host.hand_off

    def proceed() -> Any:
        if host and layout.agent:
            inside = control.Position()
            host.cede(Holder(inside.task, inside))
        return stream(run, lambda: source, Unread())

    return stream(call, proceed, Unread(), at=at)


def _agent_around(here: control.Position) -> str | None:
    call = here.action and here.action.call
    return call.name if isinstance(call, gate.AgentCall) else None


def _name_around(here: control.Position) -> str | None:
    """What to call a graph that has no name: the delegate that its tool is marked with, or that tool."""
    if here.action and isinstance(here.action.call, gate.ToolCall):
        return next(iter(here.action.tickets), here.action.call.name)
    return _agent_around(here)


def _current_run() -> GraphRun | None:
    action = runtime.current.get()
    return action.call if action and isinstance(action.call, GraphRun) else None


def _attach(loop: Any) -> GraphRun | None:
    if run := _current_run():
        run.loop, run.position = loop, control.Position()
        loop.stack.push(lambda _, error, __: run.close(error))
    return run


def _enter(wrapped: Any, loop: Any, args: Any, kwargs: Any) -> Any:
    entered = wrapped(*args, **kwargs)
    if run := _attach(loop):
        metadata, earlier = loop.checkpoint_metadata, loop.prev_checkpoint_config
        while (
            metadata.get("source") in _EDITED and earlier and (saved := loop.checkpointer.get_tuple(earlier))
        ):
            metadata, earlier = saved.metadata, saved.parent_config
        run.restore(metadata)
    return entered


async def _aenter(wrapped: Any, loop: Any, args: Any, kwargs: Any) -> Any:
    entered = await wrapped(*args, **kwargs)
    if run := _attach(loop):
        metadata, earlier = loop.checkpoint_metadata, loop.prev_checkpoint_config
        read = loop.checkpointer and loop.checkpointer.aget_tuple
        while metadata.get("source") in _EDITED and earlier and (saved := await read(earlier)):
            metadata, earlier = saved.metadata, saved.parent_config
        run.restore(metadata)
    return entered


def _checkpoint(wrapped: Any, loop: Any, args: Any, kwargs: Any) -> Any:
    run, metadata = _current_run(), args[0]
    stepped = metadata is not loop.checkpoint_metadata and metadata.get("source") == "loop"
    if run and run.loop is loop and stepped and not run.layout.closed:
        run.step()
        if run.routes and loop.checkpointer:
            metadata[METADATA_KEY] = run.save()
    return wrapped(*args, **kwargs)


def _sync_node(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    task, proceed = args[0], partial(wrapped, *args, **kwargs)
    if node := _node_for(task):
        return nodes.run_node(node, proceed)
    return gate.run(_task_agent(task), proceed) if _is_named_task(task) else proceed()


async def _async_node(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    task, proceed = args[0], partial(wrapped, *args, **kwargs)
    if node := _node_for(task):
        return await nodes.arun_node(node, proceed)
    return await (gate.arun(_task_agent(task), proceed) if _is_named_task(task) else proceed())


def _node_for(task: Any) -> nodes.Node | None:
    run = _current_run()
    return nodes.Node(run, task) if run and task.name in run.layout.nodes else None


def _is_named_task(task: Any) -> bool:
    """Whether this is a `@task` function that the policy calls an agent."""
    return task.path[-1] is True and control.policy_names(task.name)


def _task_agent(task: Any) -> gate.AgentCall:
    args, kwargs = task.input
    return nodes.StateAgent(task.name, [*args, *kwargs.values()])


def _remote(stream: Callable[..., Any], wrapped: Any, graph: Any, args: Any, kwargs: Any) -> Any:
    gate.unseen("the tools and models of a RemoteGraph")
    return _graph(stream, wrapped, graph, args, kwargs)


def install(patch: Patcher) -> None:
    from langgraph.errors import GraphBubbleUp, ParentCommand

    gate.steering.update({GraphBubbleUp: "interrupted", ParentCommand: "ok"})
    patch.wrap("langgraph.pregel.main:Pregel.stream", partial(_graph, gate.stream))
    patch.wrap("langgraph.pregel.main:Pregel.astream", partial(_graph, gate.astream))
    patch.wrap("langgraph.pregel._loop:SyncPregelLoop.__enter__", _enter)
    patch.wrap("langgraph.pregel._loop:AsyncPregelLoop.__aenter__", _aenter)
    patch.wrap("langgraph.pregel._loop:PregelLoop._put_checkpoint", _checkpoint)
    patch.wrap("langgraph.pregel._runner:run_with_retry", _sync_node)
    patch.wrap("langgraph.pregel._runner:arun_with_retry", _async_node)


def install_for_remote(patch: Patcher) -> None:
    patch.wrap("langgraph.pregel.remote:RemoteGraph.stream", partial(_remote, gate.stream))
    patch.wrap("langgraph.pregel.remote:RemoteGraph.astream", partial(_remote, gate.astream))
