"""What an agent's model asks for: tools, delegates, hand-offs and code."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

from autogen_agentchat.agents import AssistantAgent
from autogen_core.code_executor import CodeResult
from autogen_core.models import FunctionExecutionResult
from autogen_core.tools import BaseTool, StaticWorkbench

from mawl import gate
from mawl.gate import PolicyDenied, current_call, field, parsed
from mawl.patching import Patcher, Proceed
from mawl_instrumentations.autogen.spans import LAYER
from mawl_instrumentations.autogen.tools import ToolUse, delegate_of, server_of
from mawl_instrumentations.autogen.validation import Validation
from mawl_instrumentations.overlays import as_text

_refusals: WeakValueDictionary[int, Any] = WeakValueDictionary()  # by id, as results cannot be hashed


class Asked(ToolUse):
    layer = LAYER

    def refuse(self, denied: Exception) -> Any:
        result = self.load({"content": str(denied), "is_error": True})
        _refusals[id(result)] = result
        return result

    def read(self, result: Any) -> gate.Outcome:
        return gate.Outcome(result.content, "tool_error" if result.is_error else None)

    def dump(self, result: Any) -> object:
        return {"content": result.content, "is_error": result.is_error}

    def load(self, data: Any) -> Any:
        return FunctionExecutionResult(name=self.name, call_id=self.call_id, **data)

    def wrap(self, value: object) -> Any:
        return self.load({"content": as_text(value), "is_error": False})

    def own_span(self) -> None:
        return None


async def _execute(
    renames: bool, proceed: Proceed, tool_call: Any, workbench: Any, handoff_tools: Any, stream: Any = None
) -> Any:
    async def run() -> Any:
        sent = tool_call
        if call.secrets and call.tool is None:  # a BaseTool gets them later, past AutoGen's event log
            sent = replace(sent, arguments=json.dumps(call.reveal(parsed(sent.arguments))))
        return (await proceed(tool_call=sent))[1]

    written = parsed(tool_call.arguments)
    arguments = written if isinstance(written, dict) else {"input": tool_call.arguments} if written else {}
    call = Asked(tool_call.name, arguments, tool_call.id, tool=None)
    try:
        if tool := next((tool for tool in handoff_tools if tool.name == call.name), None):
            call.tool, call.target, call.mode = tool, _handoff_target(call.name), "pass_control"
        else:
            _describe(call, await _holder(call.name, workbench), renames)
        if call.tool and not call.mode and isinstance(written, dict):
            call.validation = Validation(call.tool, tool_call.arguments)
            # If they are not valid, AutoGen goes on to tell the model what is wrong with them.
            call.arguments = arguments if call.validation.value is None else dict(call.validation.value)
        return tool_call, await gate.arun(call, run)
    except Exception as error:  # such as a replay's stop
        if stream is None:
            raise
        # From 0.6.2 the agent reads that stream until its calls have all returned, and so would hang.
        return tool_call, call.refuse(error)


def _handoff_target(name: str) -> str | None:
    """None inside another layer's agent. The hand-off is then decided when its target starts."""
    agent = field(current_call(), "agent")
    return agent._handoffs[name].target if isinstance(agent, AssistantAgent) else None


def _describe(call: Asked, workbench: Any, renames: bool) -> None:
    if isinstance(workbench, StaticWorkbench):
        name = workbench._override_name_to_original.get(call.name, call.name) if renames else call.name
        tool = next((tool for tool in workbench._tools if tool.name == name), None)
        call.tool = tool if isinstance(tool, BaseTool) else None
    call.target, call.server = delegate_of(call.tool), server_of(call.tool or workbench)


async def _holder(name: str, workbenches: Any) -> Any:
    """Listing may be a request to a server, so the last workbench is not asked."""
    if not isinstance(workbenches, Sequence):  # before 0.6.2 an agent has just one
        return workbenches
    for workbench in workbenches[:-1]:
        if any(tool["name"] == name for tool in await workbench.list_tools()):
            return workbench
    return workbenches[-1] if workbenches else None


def _hand_off(proceed: Proceed, executed_calls_and_results: Any, handoffs: Any) -> Any:
    """AutoGen goes by what the model asked for, whatever came of the call."""
    refused = {asked.name for asked, result in executed_calls_and_results if id(result) in _refusals}
    return proceed(handoffs={name: handoff for name, handoff in handoffs.items() if name not in refused})


class Code(gate.ToolCall):
    layer = LAYER

    def refuse(self, denied: PolicyDenied) -> Any:
        return CodeResult(exit_code=1, output=str(denied))

    def read(self, result: Any) -> gate.Outcome:
        return gate.Outcome(result.output, "tool_error" if result.exit_code else None)

    def dump(self, result: Any) -> object:
        return {"exit_code": result.exit_code, "output": result.output}

    def load(self, data: Any) -> Any:
        return CodeResult(**data)

    def wrap(self, value: object) -> Any:
        return CodeResult(exit_code=0, output=as_text(value))


async def _execute_code(proceed: Proceed, code_blocks: Any) -> Any:
    code = "\n".join(block.code for block in code_blocks)
    return await gate.arun(Code("execute_code", {"code": code}, effects=("execute",)), proceed)


def install(patch: Patcher) -> None:
    agents = "autogen_agentchat.agents"
    patch.intercept(f"{agents}:AssistantAgent._execute_tool_call", partial(_execute, patch.since("0.6.4")))
    patch.intercept(f"{agents}:AssistantAgent._check_and_handle_handoff", _hand_off)
    patch.intercept(f"{agents}:CodeExecutorAgent.execute_code_block", _execute_code)
