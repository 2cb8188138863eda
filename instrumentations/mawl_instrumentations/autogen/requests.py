"""What an agent's model asks for: tools, delegates, hand-offs and code."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any
from weakref import WeakValueDictionary

from autogen_core.code_executor import CodeResult
from autogen_core.models import FunctionExecutionResult
from autogen_core.tools import BaseTool, StaticWorkbench

from mawl import gate
from mawl.gate.control import current_call
from mawl.gate.messages import field, parsed
from mawl.policy.decision import PolicyDenied
from mawl_instrumentations.autogen.spans import LAYER
from mawl_instrumentations.autogen.tools import ToolUse, delegate_of, server_of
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


async def execute(wrapped: Callable[..., Any], _: Any, args: Any, kwargs: Any) -> Any:
    asked = kwargs["tool_call"]
    call = await _describe(asked, kwargs["handoff_tools"], kwargs["workbench"])

    async def proceed() -> Any:
        sent = asked
        if call.secrets and call.tool is None:  # a BaseTool gets them later, past AutoGen's event log
            sent = replace(asked, arguments=json.dumps(call.reveal(parsed(asked.arguments))))
        return (await wrapped(*args, **{**kwargs, "tool_call": sent}))[1]

    try:
        return asked, await gate.arun(call, proceed)
    except Exception as error:  # such as a replay's stop: raised from here, it would hang the agent
        return asked, call.refuse(error)


async def _describe(asked: Any, handoff_tools: Sequence[Any], workbenches: Sequence[Any]) -> Asked:
    written = parsed(asked.arguments)
    arguments = written if isinstance(written, dict) else {"input": asked.arguments} if written else {}
    if tool := next((tool for tool in handoff_tools if tool.name == asked.name), None):
        target = field(current_call(), "agent", "_handoffs", asked.name, "target")
        return Asked(asked.name, arguments, asked.id, target, "pass_control", tool=tool)
    workbench = await _holder(asked.name, workbenches)
    if isinstance(workbench, StaticWorkbench):
        name = workbench._override_name_to_original.get(asked.name, asked.name)
        tool = next((tool for tool in workbench._tools if tool.name == name), None)
    if not isinstance(tool, BaseTool):
        return Asked(asked.name, arguments, asked.id, server=server_of(workbench), tool=None)
    with suppress(Exception):  # AutoGen goes on to tell the model what is wrong with them
        arguments = dict(tool.args_type().model_validate(arguments))
    return Asked(asked.name, arguments, asked.id, delegate_of(tool), server=server_of(tool), tool=tool)


async def _holder(name: str, workbenches: Sequence[Any]) -> Any:
    """Listing may be a request to a server, so the last workbench is not asked."""
    for workbench in workbenches[:-1]:
        if any(tool["name"] == name for tool in await workbench.list_tools()):
            return workbench
    return workbenches[-1] if workbenches else None


def hand_off(wrapped: Callable[..., Any], _: Any, args: Any, kwargs: Any) -> Any:
    """AutoGen goes by what the model asked for, whatever came of the call."""
    refused = {
        asked.name for asked, result in kwargs["executed_calls_and_results"] if id(result) in _refusals
    }
    allowed = {name: handoff for name, handoff in kwargs["handoffs"].items() if name not in refused}
    return wrapped(*args, **{**kwargs, "handoffs": allowed})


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


async def execute_code(wrapped: Callable[..., Any], _: Any, args: Any, kwargs: Any) -> Any:
    blocks = args[0] if args else kwargs["code_blocks"]
    call = Code("execute_code", {"code": "\n".join(block.code for block in blocks)}, effects=("execute",))
    return await gate.arun(call, lambda: wrapped(*args, **kwargs))
