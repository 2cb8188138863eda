"""Tool calls, which include ADK's delegations."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

from google.adk.artifacts import InMemoryArtifactService
from google.adk.events import EventActions
from google.adk.tools import AgentTool, BaseTool, FunctionTool
from google.adk.tools.transfer_to_agent_tool import transfer_to_agent
from google.adk.version import __version__
from google.genai.types import Part
from opentelemetry.trace import Span

from mawl import gate, semconv
from mawl.gate import PolicyDenied, current_call, current_layers, encode, field, native
from mawl.patching import Patcher, Proceed, release, signature
from mawl_instrumentations.adk import LAYER, SCOPE, agents
from mawl_instrumentations.callbacks import after_denial
from mawl_instrumentations.recording import overrides

Arguments = dict[str, Any]
# The method that validates and converts a function's arguments. The newer one returns its errors too.
CONVERSION = (
    "_preprocess_args_with_validation" if release(__version__) >= release("2.10") else "_preprocess_args"
)
SESSION_STATE = "the session's state"
ANSWER_TOOLS = "SetModelResponseTool", "FinishTaskTool"


class ToolNode(gate.WorkflowCall):
    """A workflow's node that runs one tool."""


class Refusal(dict[str, str]):
    """A denial, in the place of a tool's result."""


class Answered(gate.ToolCall):
    """A call whose refusal is its answer."""

    layer = LAYER

    def refuse(self, denied: PolicyDenied) -> Any:
        kind = Refusal if isinstance(denied, PolicyDenied) else dict  # or else it is an injected fault
        return kind(error=str(denied))  # an exception would end the agent


@dataclass(kw_only=True, eq=False)
class Tool(Answered):
    tool: Any
    context: Any
    layer: str = LAYER  # type: ignore[misc]
    converted: tuple[bytes, Any] | None = None  # the arguments, and what ADK's conversion made of them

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
        if "state_delta" in actions:  # as it is, so that its classes are recorded
            actions["state_delta"] = self.context.actions.state_delta
        return {"result": result, "actions": actions}

    def load(self, data: Any) -> Any:
        actions = EventActions.model_validate(data["actions"])
        for name in actions.model_fields_set - {"state_delta"}:
            setattr(self.context.actions, name, getattr(actions, name))
        if actions.state_delta:
            self.context.state.update(actions.state_delta)
        if target := actions.transfer_to_agent:
            gate.hand_off(target)
            self.target = target
        return data["result"]

    def written(self, dumped: Any) -> gate.State | None:
        delta = field(dumped, "actions", "state_delta")
        return gate.State(SESSION_STATE, delta) if delta else None

    def state(self) -> Iterable[gate.State]:
        """A list in the state may be changed in place, which makes no delta."""
        yield gate.State(SESSION_STATE, field(self.context, "_invocation_context", "session", "state"))
        service = field(self.context, "_invocation_context", "artifact_service")
        if isinstance(service, InMemoryArtifactService):
            entry = field(sys.modules[InMemoryArtifactService.__module__], "_ArtifactEntry")
            yield gate.State("the session's artifacts", service.artifacts, (Part, *filter(None, [entry])))

    def code(self) -> Iterable[object]:
        function = self.tool.func if isinstance(self.tool, FunctionTool) else None
        is_built_in = function is transfer_to_agent or isinstance(self.tool, AgentTool)
        return [*([] if is_built_in else [function]), *overrides(self.tool, "google.adk.", "run_async")]

    def types(self) -> Iterable[object]:
        return [self.tool.func, Part] if isinstance(self.tool, FunctionTool) else []

    def own_span(self) -> Span | None:
        return native.current(SCOPE, semconv.EXECUTE_TOOL)


class Node(Tool):
    def refuse(self, denied: PolicyDenied) -> Any:
        raise denied  # there is no model to tell, and the next node would take an error for a result


async def gated(
    proceed: Callable[..., Awaitable[Any]],
    tool: Any,
    args: Arguments,
    context: Any,
    seam: str | None = None,
    *,
    converts: bool = True,
) -> Any:
    """Take a call through the gate. `seam` names a place that the call passes besides `run_async`."""
    if _needs_no_decision(tool):
        return await proceed(args=args)
    within = any(outer.context is context for outer in current_layers(Tool))
    call, run = _describe(tool, args, context, converts), agents.running()
    if seam or within:
        call.layer = f"{LAYER}.{seam}.{id(tool)}"  # a tool that wraps another of its name makes one call
    actions = context.actions if context and not within else None  # the outermost call answers for them

    async def run_tool() -> Any:
        result = await proceed(args=call.reveal(args))
        if actions and actions.transfer_to_agent:
            await gate.ahand_off(actions.transfer_to_agent)
            call.target = actions.transfer_to_agent
        return result

    result = await gate.arun(call, run_tool)
    if run and actions and call.target and call.target == actions.transfer_to_agent:
        run.transfers.add(call.target)
    return result


def carries_answer(tool: Any) -> bool:
    return type(tool).__name__ in ANSWER_TOOLS and type(tool).__module__.startswith("google.adk.")


def _needs_no_decision(tool: Any) -> bool:
    """An answer, or the inner half of a `GoogleApiTool`, which lacks the prefix of the outer one's name."""
    if carries_answer(tool):
        return True
    return any(getattr(call.tool, "_rest_api_tool", None) is tool for call in current_layers(Tool))


def _describe(tool: Any, args: Arguments, context: Any, converts: bool) -> Tool:
    kind = Node if isinstance(current_call(), ToolNode) else Tool
    call = kind(tool.name, args, getattr(context, "function_call_id", None), tool=tool, context=context)
    mcp = sys.modules.get("google.adk.tools.mcp_tool.mcp_tool")
    if isinstance(tool, AgentTool):
        call.target = tool.agent.name
    elif mcp and isinstance(tool, mcp.McpTool):
        call.server = gate.SERVER_PENDING
    elif isinstance(tool, FunctionTool):
        if converts:
            call.converted = _key(tool, args), getattr(tool, CONVERSION)(args)
        call.arguments = _as_received(tool, _values(call.converted[1]) if call.converted else args)
        if tool.func is transfer_to_agent and isinstance(target := args.get("agent_name"), str):
            call.target, call.mode = target, "pass_control"
    return call


def _as_received(tool: Any, args: Arguments) -> Arguments:
    """With the function's defaults, and without what ADK drops or supplies itself."""
    try:
        declared = signature(tool.func).parameters
    except (TypeError, ValueError):  # ADK then passes them all
        return args
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in declared.values())
    received = {name: args.get(name, parameter.default) for name, parameter in declared.items()}
    return {
        name: value
        for name, value in (received | args if takes_any else received).items()
        if name not in tool._ignore_params and value is not inspect.Parameter.empty
    }


def _key(tool: Any, args: Arguments) -> bytes:
    return encode({name: value for name, value in args.items() if name not in tool._ignore_params})


def _values(converted: Any) -> Arguments:
    return converted[0] if isinstance(converted, tuple) else converted  # type: ignore[no-any-return]


def _convert_once(proceed: Proceed, self: Any, args: Arguments) -> Any:
    for call in current_layers(Tool):
        if call.tool is self and call.converted and call.converted[0] == _key(self, args):
            (_, converted), call.converted = call.converted, None
            for name in self._ignore_params:  # such as the credential that a subclass has since added
                _values(converted).pop(name, None)
            _values(converted).update((name, args[name]) for name in self._ignore_params if name in args)
            return converted
    return proceed()


async def _run(proceed: Proceed, self: Any, args: Arguments, tool_context: Any) -> Any:
    return await gated(proceed, self, args, tool_context)


async def _run_function(proceed: Proceed, self: Any, args: Arguments, tool_context: Any) -> Any:
    return await gated(proceed, self, args, tool_context, "function")


async def _run_replaced(proceed: Proceed, self: Any, args: Arguments, tool_context: Any) -> Any:
    return await gated(proceed, self, args, tool_context, "replaced")


def _before_tool(patch: Patcher, proceed: Proceed, tool: Any) -> Any:
    patch.intercept_replaced(tool, BaseTool, "run_async", _run_replaced)
    return proceed()


async def _after_tool(proceed: Proceed, result: Any) -> Any:
    """A callback expects what its tool returns. An answer from the plugins makes ADK skip the agent's."""
    if not isinstance(result, Refusal):
        return await proceed()
    result = await after_denial(proceed) or result
    return dict(result) if isinstance(result, Refusal) else result


def install(patch: Patcher) -> None:
    patch.intercept_overrides(FunctionTool, CONVERSION, _convert_once)
    patch.intercept("google.adk.tools.function_tool:FunctionTool.run_async", _run_function)
    patch.intercept_overrides(BaseTool, "run_async", _run)
    patch.intercept("google.adk.plugins.plugin_manager:PluginManager.run_after_tool_callback", _after_tool)
    patch.intercept(
        "google.adk.plugins.plugin_manager:PluginManager.run_before_tool_callback",
        partial(_before_tool, patch),
    )
