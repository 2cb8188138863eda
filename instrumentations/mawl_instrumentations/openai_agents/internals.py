"""What a function tool keeps to itself, and where each release keeps it.

A decorated tool has its schema only in a closure, and may have been built before mawl was turned on.
`check` fails the hook if a release has moved that, or anything else here that a decision depends on.
"""

from __future__ import annotations

import inspect
from functools import partial
from types import FunctionType
from typing import Any, NamedTuple

import agents
from agents import Agent, FunctionTool, function_tool
from agents.function_schema import FuncSchema

from mawl.gate import field
from mawl.patching import Patcher, SeamError
from mawl_instrumentations.openai_agents import ADAPTER

since = Patcher(ADAPTER.hooks[0].installed).since
_HAS_INVOKER_CLASS = since("0.10.4")
_HAS_ORIGINS = since("0.14.2")
_HAS_APPROVALS = since("0.8")
_HAS_STATE_SCOPES = since("0.9.1")
FAILURE_FUNCTIONS = "failure_error_function", "effective_failure_error_function"  # as closures name them

if _HAS_APPROVALS:
    from agents.agent_tool_state import peek_agent_tool_run_result
if _HAS_STATE_SCOPES:
    from agents.agent_tool_state import get_agent_tool_state_scope


class Origin(NamedTuple):
    agent: str | None = None  # the one that an agent as a tool runs
    is_mcp: bool = False


def check() -> None:
    def sample() -> None: ...

    if schema_of(function_tool(sample, use_docstring_info=False).on_invoke_tool) is None:
        raise SeamError("the schema of an agents:function_tool is missing")
    if origin_of(Agent(name="sample").as_tool("sample", "")).agent != "sample":
        raise SeamError("the agent of an agents:Agent.as_tool is missing")


def is_sdks(function: object) -> bool:
    return isinstance(function, FunctionType) and function.__globals__.get("__name__", "").startswith(
        "agents."
    )


def captured(function: Any, *names: str) -> Any:
    """The variable of one of these names in a closure of the SDK's, or None."""
    for at, name in enumerate(function.__code__.co_freevars if is_sdks(function) else ()):
        if name in names:
            return function.__closure__[at].cell_contents
    return None


def _implementation(invoker: object) -> Any:
    """What an `on_invoke_tool` of the SDK's own making runs inside its handling of failures."""
    if _HAS_INVOKER_CLASS:
        return field(invoker, "_invoke_tool_impl")
    return captured(invoker, "_on_invoke_tool_impl", "invoke_func_impl")


def schema_of(invoker: object) -> FuncSchema | None:
    """None unless `function_tool` made this `on_invoke_tool`."""
    schema = captured(_implementation(invoker), "schema")
    return schema if isinstance(schema, FuncSchema) else None


def function_of(invoker: object) -> Any:
    return captured(_implementation(invoker), "the_func")


def origin_of(tool: Any) -> Origin:
    if _HAS_ORIGINS:
        origin = agents.tool.get_function_tool_origin(tool)
        return Origin(origin.agent_name, origin.type is agents.ToolOriginType.MCP) if origin else Origin()
    invoker = tool.on_invoke_tool
    agent = field(tool, "_agent_instance") if _HAS_APPROVALS else captured(function_of(invoker), "self")
    request = _implementation(invoker) or invoker
    is_mcp = isinstance(request, partial) and field(request.func, "__name__") == "invoke_mcp_tool"
    return Origin(field(agent, "name"), is_mcp)


def is_paused(context: Any) -> bool:
    """Whether the agent that this call has run as a tool waits for an approval."""
    if not (_HAS_APPROVALS and (asked := field(context, "tool_call"))):
        return False
    scope = {"scope_id": get_agent_tool_state_scope(context)} if _HAS_STATE_SCOPES else {}
    return bool(field(peek_agent_tool_run_result(asked, **scope), "interruptions"))


def failure_function_of(invoker: object) -> Any:
    """Before 0.10.4. A hand-built tool has none of its own, and gets the default, as it does later."""
    if not is_sdks(invoker):
        return agents.default_tool_error_function
    given = captured(invoker, *FAILURE_FUNCTIONS)
    return given if given is None or callable(given) else agents.default_tool_error_function  # it was unset


async def describe_failure(tool: FunctionTool, context: Any, error: Exception) -> Any:
    """What the tool's `failure_error_function` tells the model, or None if the error is to be raised."""
    if _HAS_INVOKER_CLASS:
        return await agents.tool.maybe_invoke_function_tool_failure_error_function(
            function_tool=tool, context=context, error=error
        )
    describe = failure_function_of(tool.on_invoke_tool)
    told = describe and describe(context, error)
    return await told if inspect.isawaitable(told) else told
