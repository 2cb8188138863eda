"""What ADK 2 adds: tasks that an agent gives out, and a workflow's nodes, tools among them."""

from __future__ import annotations

from typing import Any

from google.adk.agents import BaseAgent
from google.adk.workflow import Workflow
from google.adk.workflow._errors import NodeInterruptedError

from mawl import gate
from mawl.gate import Last, field
from mawl.patching import Patcher, Proceed
from mawl_instrumentations.adk import LAYER
from mawl_instrumentations.adk.agents import Events, Run, gated, words
from mawl_instrumentations.adk.tools import Answered, ToolNode
from mawl_instrumentations.graph_nodes import stream_node


class Turns(Run):
    """ADK starts an agent afresh after each task that it gives out. Its budget and ceiling must not."""

    layer = f"{LAYER}.turns"


def _agent_node(proceed: Proceed, self: Any, node_input: Any) -> Events:
    if not any(getattr(member, "mode", None) == "task" for member in self.sub_agents):
        return proceed()  # type: ignore[no-any-return]
    return gated(Turns(self.name, words(node_input) or node_input), proceed)


async def _task(proceed: Proceed, fc: Any) -> Any:
    """The model asks for a task as for a tool, but ADK starts the delegate without that tool."""
    return await gate.arun(Answered(fc.name, fc.args or {}, fc.id, target=fc.name), proceed)


def _tool_node(proceed: Proceed, self: Any) -> Events:
    return gate.astream(ToolNode(self.name, traced=False), proceed, Last())


def _node(proceed: Proceed, self: Any, ctx: Any) -> Events:
    if not isinstance(field(ctx, "parent_ctx", "node"), Workflow):
        return proceed()  # type: ignore[no-any-return]
    return stream_node(self.name, self.name if isinstance(self, BaseAgent) else None, proceed)


def install(patch: Patcher) -> None:
    gate.steering[NodeInterruptedError] = "interrupted"
    patch.intercept("google.adk.agents.llm_agent:LlmAgent._run_impl", _agent_node)
    patch.intercept("google.adk.workflow._llm_agent_wrapper:_dispatch_task_fc", _task)
    patch.intercept("google.adk.workflow._tool_node:_ToolNode._run_impl", _tool_node)
    patch.intercept("google.adk.workflow:BaseNode.run", _node)
