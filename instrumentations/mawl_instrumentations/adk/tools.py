"""Tool calls, which include ADK's delegations."""

from __future__ import annotations

import sys
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from typing import Any, ClassVar

from google.adk.agents.llm.task._finish_task_tool import FinishTaskTool
from google.adk.events import EventActions
from google.adk.tools import AgentTool, FunctionTool
from google.adk.tools.set_model_response_tool import SetModelResponseTool
from google.adk.tools.transfer_to_agent_tool import transfer_to_agent
from opentelemetry.trace import Span

from mawl import gate, semconv
from mawl.gate import PolicyDenied, native
from mawl.patching import Patcher
from mawl_instrumentations.adk import LAYER, SCOPE, agents

Arguments = dict[str, Any]


class Task(gate.ToolCall):
    layer = LAYER

    def refuse(self, denied: PolicyDenied) -> Any:
        return {"error": str(denied)}  # an exception would end the agent


@dataclass(kw_only=True, eq=False)
class Tool(Task):
    tool: Any
    context: Any

    def refuse(self, denied: PolicyDenied) -> Any:
        if self.context:  # a tool that has already run may have asked for either
            self.context.actions.transfer_to_agent = self.context.actions.skip_summarization = None
        return super().refuse(denied)

    def read(self, result: Any) -> gate.Outcome:
        actions = self.context.actions if self.context else EventActions()
        if actions.requested_tool_confirmations or actions.requested_auth_configs:
            return gate.Outcome(result, paused=True)
        failed = isinstance(result, dict) and (result.get("error") or result.get("isError"))
        return gate.Outcome(result, "tool_error" if failed else None)

    def dump(self, result: Any) -> object:
        """A tool also acts through its context: on the session's state, and on what the agent does next."""
        actions = self.context.actions.model_dump(exclude_defaults=True) if self.context else {}
        return {"result": result, "actions": actions}

    def load(self, data: Any) -> Any:
        actions = EventActions.model_validate(data["actions"])
        for name in actions.model_fields_set - {"state_delta"}:
            setattr(self.context.actions, name, getattr(actions, name))
        if actions.state_delta:
            self.context.state.update(actions.state_delta)
        return data["result"]

    def types(self) -> Iterable[object]:
        return [self.tool.func] if isinstance(self.tool, FunctionTool) else []

    def own_span(self) -> Span | None:
        return native.current(SCOPE, semconv.EXECUTE_TOOL)


class Function(Tool):
    layer: ClassVar[str] = f"{LAYER}.function"


class Node(Tool):
    def refuse(self, denied: PolicyDenied) -> Any:
        raise denied  # there is no model to tell, and the next node would take an error for a result


def _describe(kind: type[Tool], tool: Any, arguments: Arguments, context: Any) -> Tool:
    call = kind(tool.name, arguments, getattr(context, "function_call_id", None), tool=tool, context=context)
    mcp = sys.modules.get("google.adk.tools.mcp_tool.mcp_tool")
    if isinstance(tool, AgentTool):
        call.target = tool.agent.name
    elif mcp and isinstance(tool, mcp.McpTool):
        call.server = gate.SERVER_PENDING
    elif isinstance(tool, FunctionTool):
        call.arguments = _as_received(tool, arguments)
        if tool.func is transfer_to_agent and isinstance(target := arguments.get("agent_name"), str):
            call.target, call.mode = target, "pass_control"
    return call


def _as_received(tool: Any, arguments: Arguments) -> Arguments:
    if not tool._spec.has_signature:
        return arguments
    converted, _ = tool._preprocess_args_with_validation(arguments)
    return {
        name: converted.get(name, parameter.default)
        for name, parameter in tool._spec.signature.parameters.items()
        if name not in tool._ignore_params and (name in converted or parameter.default is not parameter.empty)
    }


async def _call(wrapped: Callable[..., Awaitable[Any]], _: Any, args: Any, kwargs: Any) -> Any:
    given = dict(zip(("tool", "args", "tool_context", "max_workers"), args, strict=False)) | kwargs
    if type(given["tool"]) in (SetModelResponseTool, FinishTaskTool):  # they only carry the agent's answer
        return await wrapped(**given)
    call, run = _describe(Tool, given["tool"], given["args"], given["tool_context"]), agents.running()
    actions = call.context.actions

    async def proceed() -> Any:
        result = await wrapped(**{**given, "args": call.reveal(given["args"])})
        if actions.transfer_to_agent:
            await gate.ahand_off(actions.transfer_to_agent)
            call.target = actions.transfer_to_agent
        return result

    result = await gate.arun(call, proceed)
    if run and call.target and call.target == actions.transfer_to_agent:
        run.transfers.add(call.target)
    return result


async def _function(wrapped: Callable[..., Awaitable[Any]], tool: Any, args: Any, kwargs: Any) -> Any:
    call = _describe(Function, tool, kwargs["args"], kwargs["tool_context"])
    return await gate.arun(call, lambda: wrapped(*args, **{**kwargs, "args": call.reveal(kwargs["args"])}))


async def _node(wrapped: Callable[..., Awaitable[Any]], node: Any, args: Any, kwargs: Any) -> Any:
    call = _describe(Node, node.tool, kwargs["args"], kwargs["ctx"])
    return await gate.arun(call, lambda: wrapped(*args, **{**kwargs, "args": call.reveal(kwargs["args"])}))


async def _task(wrapped: Callable[..., Awaitable[Any]], _: Any, args: Any, kwargs: Any) -> Any:
    asked = args[1]
    call = Task(asked.name, asked.args or {}, asked.id, target=asked.name)
    return await gate.arun(call, lambda: wrapped(*args, **kwargs))


def install(patch: Patcher) -> None:
    flows = "google.adk.flows.llm_flows.tools"
    # The live caller first, so that it imports the plain function and not the wrapped one.
    patch.wrap(f"{flows}._live_caller:_call_tool_async", _call)
    patch.wrap(f"{flows}._live_caller:_call_tool_in_thread_pool", _call)
    patch.wrap(f"{flows}._caller:_call_tool_async", _call)
    patch.wrap("google.adk.tools.function_tool:FunctionTool.run_async", _function)
    patch.wrap("google.adk.workflow._tool_node:_ToolNode._run_tool_with_plugin_callbacks", _node)
    patch.wrap("google.adk.workflow._llm_agent_wrapper:_dispatch_task_fc", _task)
