"""Tool calls and delegations."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, ClassVar

from crewai.tools.agent_tools.base_agent_tools import BaseAgentTool
from crewai.tools.base_tool import BaseTool
from crewai.tools.structured_tool import CrewStructuredTool
from crewai.utilities.i18n import I18N

from mawl import gate
from mawl.gate import PolicyDenied, field, name_arguments
from mawl.patching import Patcher, Proceed
from mawl_instrumentations.crewai import agents, names
from mawl_instrumentations.crewai.refusals import refusal
from mawl_instrumentations.crewai.releases import ToolFailure, since, tool_name
from mawl_instrumentations.crewai.validation import Validation
from mawl_instrumentations.recording import enclosing, overrides

# A delegation tool reports a failure as text that starts with one of these.
_FAILED = tuple(
    I18N().errors(key).partition("{")[0]
    for key in ("agent_tool_execution_error", "agent_tool_unexisting_coworker")
)
_RUN_VALIDATES = since("1.10")


@dataclass(kw_only=True, eq=False)
class Use(gate.ToolCall):
    tool: Any
    by_model: bool

    layer: ClassVar[str] = "crewai"

    def refuse(self, denied: PolicyDenied) -> Any:
        if not self.by_model:
            raise denied  # the app's own code would take a result for a success
        return refusal(str(denied), self.tool, agents.current())

    def report(self, error: Exception) -> Any:
        raise error

    def read(self, result: Any) -> gate.Outcome:
        if isinstance(result, ToolFailure):
            return gate.Outcome(result.message, error=result.reason.value)
        failed = (
            isinstance(self.tool, BaseAgentTool) and isinstance(result, str) and result.startswith(_FAILED)
        )
        return gate.Outcome(result, error="tool_error" if failed else None)

    def types(self) -> Iterable[object]:
        return [_function(self.tool), ToolFailure]

    def state(self) -> Iterable[gate.State]:
        flows = filter(None, (field(run, "flow") for run in enclosing(gate.WorkflowCall)))
        return [gate.State("the flow's state", field(next(flows, None), "_state"))]

    def code(self) -> Iterable[object]:
        return [*gate.ToolCall.code(self), *overrides(self.tool, "crewai.", "_run", "_arun", "run", "arun")]


@dataclass(kw_only=True, eq=False)
class FunctionUse(gate.ToolCall):
    """Of a plain function that the app has given to an LLM, which would swallow an error."""

    function: Callable[..., Any]

    layer: ClassVar[str] = "crewai"

    def refuse(self, denied: PolicyDenied) -> str:
        return str(denied)

    def types(self) -> Iterable[object]:
        return [self.function]


def gated(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    """One of an LLM's `available_functions`. A tool's `run` is gated already; CrewAI's own are no tools."""
    package = (field(function, "__module__") or "").partition(".")[0]
    if package in ("crewai", "mawl_instrumentations") or isinstance(field(function, "__self__"), BaseTool):
        return function

    def through_gate(**arguments: Any) -> Any:
        call = FunctionUse(name, name_arguments(function, (), arguments), function=function)
        return gate.run(call, lambda: function(**call.reveal(arguments)))

    return through_gate


def _function(tool: Any) -> Any:
    return field(tool, "func") or tool._run


def _use(tool: Any, args: Any, kwargs: Any) -> Use:
    tool, around = names.original(tool), agents.next_step()
    arguments = name_arguments(
        _function(tool), args, kwargs, field(tool, "args_schema", "model_fields") or ()
    )
    call = Use(
        names.of_tool(tool), arguments, tool=tool, by_model=isinstance(around, agents.Run | gate.ModelCall)
    )
    if names.is_mcp(tool):
        call.server = gate.SERVER_PENDING
    elif isinstance(tool, BaseAgentTool) and (coworker := _coworker(tool, arguments)):
        call.target, call.mode = coworker, "pass_control" if tool.result_as_answer else None
    return call


def _coworker(tool: Any, arguments: dict[str, Any]) -> str | None:
    """If it is not found here, the delegation is decided when the coworker starts."""
    with suppress(AttributeError):  # the model gave no text
        asked = tool.sanitize_agent_name(tool._get_coworker(**{"coworker": None, **arguments}))
        return next(
            (names.of_agent(a) for a in tool.agents if tool.sanitize_agent_name(a.role) == asked), None
        )
    return None


def _only_asks(tool: Any) -> bool:
    """CrewAI's stand-in for a tool that needs its approval. The real tool is called, and decided, later."""
    kind = type(names.original(tool))
    return (kind.__module__, kind.__name__) == ("crewai.tools.agent_state", "_ApprovalStandIn")


def _run_validation(proceed: Proceed, tool: Any) -> Validation:
    validates = _RUN_VALIDATES and not proceed.args
    return Validation(tool, proceed.kwargs, tool._validate_kwargs if validates else None)


def _make(proceed: Proceed, call: Use, validation: Validation) -> Any:
    return proceed.function(*call.reveal(proceed.args), **validation.written(call))


def _run(proceed: Proceed, self: Any) -> Any:
    if _only_asks(self):
        return proceed()
    with _run_validation(proceed, self) as validation:
        call = _use(self, proceed.args, validation.arguments)
        return gate.run(call, lambda: _make(proceed, call, validation))


async def _arun(proceed: Proceed, self: Any) -> Any:
    with _run_validation(proceed, self) as validation:
        call = _use(self, proceed.args, validation.arguments)
        return await gate.arun(call, lambda: _make(proceed, call, validation))


def _invocation(proceed: Proceed, tool: Any, validation: Validation) -> Use:
    extra = {key: value for key, value in proceed.kwargs.items() if key not in ("input", "config")}
    return _use(tool, (), validation.arguments | extra)


def _invoke(proceed: Proceed, self: Any, input: Any) -> Any:
    if _only_asks(self):
        return proceed()
    with Validation(self, input, self._parse_args) as validation:
        call = _invocation(proceed, self, validation)
        return gate.run(call, lambda: proceed(input=validation.written(call)))


async def _ainvoke(proceed: Proceed, self: Any, input: Any) -> Any:
    if _only_asks(self):
        return await proceed()
    with Validation(self, input, self._parse_args) as validation:
        call = _invocation(proceed, self, validation)
        return await gate.arun(call, lambda: proceed(input=validation.written(call)))


def _read_cache(proceed: Proceed, self: Any, tool: str, input: Any) -> Any:
    """A crew's agents share the cache, so one could read there what only another may ask for."""
    cached, agent = proceed(), agents.at_work()
    # CrewAI memoizes a project's methods in another cache of this class.
    if cached is None or self is not field(agent, "tools_handler", "cache"):
        return cached
    held = names.held_by(agent).get(tool_name(tool))
    if held is None:
        return None
    held = held.to_structured_tool() if isinstance(held, BaseTool) else held
    written = json.loads(input) if input and isinstance(input, str) else input or {}
    with Validation(held, written, held._parse_args) as validation:
        call = _use(held, (), validation.arguments)
    call.server = call.server and gate.SERVER_UNKNOWN  # no request will follow to name it
    return gate.run(call, lambda: cached)


def install(patch: Patcher) -> None:
    patch.intercept_overrides(BaseTool, "run", _run)
    if patch.since("1.7"):
        patch.intercept_overrides(BaseTool, "arun", _arun)
    patch.intercept_overrides(CrewStructuredTool, "invoke", _invoke)
    patch.intercept_overrides(CrewStructuredTool, "ainvoke", _ainvoke)
    patch.intercept("crewai.agents.cache.cache_handler:CacheHandler.read", _read_cache)
