"""Tool calls and delegations."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, ClassVar

from crewai.tools.agent_tools.base_agent_tools import BaseAgentTool
from crewai.tools.base_tool import BaseTool
from crewai.tools.mcp_native_tool import MCPNativeTool
from crewai.tools.mcp_tool_wrapper import MCPToolWrapper
from crewai.tools.structured_tool import CrewStructuredTool
from crewai.tools.tool_failure import ToolFailure
from crewai.utilities.i18n import I18N_DEFAULT
from crewai.utilities.string_utils import sanitize_tool_name

from mawl import gate
from mawl.gate.arguments import named
from mawl.gate.messages import field, listed
from mawl.patching import Patcher
from mawl.policy.decision import PolicyDenied
from mawl_instrumentations.crewai import agents

# A delegation tool reports a failure as text that starts with one of these.
_FAILED = tuple(
    I18N_DEFAULT.errors(key).partition("{")[0]
    for key in ("agent_tool_execution_error", "agent_tool_unexisting_coworker")
)
# The tool that is about to validate its arguments, those arguments, and what they came to the first time.
_decided: ContextVar[tuple[Any, Any, Any] | None] = ContextVar("mawl.crewai.decided", default=None)


@dataclass(kw_only=True, eq=False)
class Use(gate.ToolCall):
    tool: Any
    by_model: bool

    layer: ClassVar[str] = "crewai"

    def refuse(self, denied: PolicyDenied) -> Any:
        if not self.by_model:
            raise denied  # the app's own code would take a result for a success
        return ToolFailure(message=str(denied))  # ReAct would retry an error, and the cache would keep text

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


def _original(tool: Any) -> Any:
    return field(tool, "_original_tool") or tool


def _function(tool: Any) -> Any:
    return field(tool, "func") or tool._run


def _is_mcp(tool: Any) -> bool:
    return isinstance(tool, MCPNativeTool | MCPToolWrapper)


def name_of(tool: Any) -> str:
    """As the model knows it, less the server's address that CrewAI puts before an MCP tool's name."""
    tool = _original(tool)
    return str(tool.original_tool_name if _is_mcp(tool) else sanitize_tool_name(tool.name))


def held_by(agent: Any) -> dict[str, Any]:
    """The tools of an agent's current task, by the names that its model uses."""
    return {sanitize_tool_name(tool.name): tool for tool in listed(field(agent, "agent_executor", "tools"))}


def _use(tool: Any, args: Any, kwargs: Any) -> Use:
    tool = _original(tool)
    arguments = named(_function(tool), args, kwargs, field(tool, "args_schema", "model_fields") or ())
    by_model = isinstance(agents.innermost(), agents.Run | gate.ModelCall)
    call = Use(name_of(tool), arguments, tool=tool, by_model=by_model)
    if _is_mcp(tool):
        call.server = gate.SERVER_PENDING
    elif isinstance(tool, BaseAgentTool) and (coworker := _coworker(tool, arguments)):
        call.target, call.mode = coworker, "pass_control" if tool.result_as_answer else None
    return call


def _coworker(tool: Any, arguments: dict[str, Any]) -> str | None:
    with suppress(AttributeError):  # the model gave no text
        asked = tool.sanitize_agent_name(tool._get_coworker(**{"coworker": None, **arguments}))
        return next(
            (agents.name_of(a) for a in tool.agents if tool.sanitize_agent_name(a.role) == asked), None
        )
    return None


def _validated(validate: Callable[[Any], Any], given: Any) -> Any:
    """None if they are invalid. The call is then decided as written, and CrewAI raises its own error."""
    with suppress(ValueError):
        return validate(given)
    return None


@contextmanager
def _holding(call: Use, tool: Any, given: Any, valid: Any) -> Iterator[Any]:
    """Validating a second time could give the tool other arguments than the policy saw."""
    given = call.reveal(given)
    token = _decided.set(None if valid is None else (tool, given, call.reveal(valid)))
    try:
        yield given
    finally:
        _decided.reset(token)


def _validate(wrapped: Callable[..., Any], tool: Any, args: Any, kwargs: Any) -> Any:
    holder, given, valid = _decided.get() or (None, None, None)
    if holder is tool and args and _identical(args[0], given):
        _decided.set(None)
        return valid
    return wrapped(*args, **kwargs)


def _identical(one: Any, other: Any) -> bool:
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(one[key] is other[key] for key in one)
    return one is other


def _through_run(wrapped: Any, tool: Any, args: Any, kwargs: Any) -> tuple[Use, Any, Any, Any]:
    valid = None if args else _validated(tool._validate_kwargs, kwargs)
    call = _use(tool, args, kwargs if valid is None else valid)
    return call, kwargs, valid, lambda given: wrapped(*call.reveal(args), **given)


def _through_invoke(wrapped: Any, tool: Any, args: Any, kwargs: Any) -> tuple[Use, Any, Any, Any]:
    rest = dict(zip(("input", "config"), args, strict=False)) | kwargs
    written = rest.pop("input", None)
    valid = _validated(tool._parse_args, written)
    known = valid if valid is not None else written if isinstance(written, dict) else {}
    call = _use(tool, (), known | {key: value for key, value in rest.items() if key != "config"})
    return call, written, valid, lambda given: wrapped(given, **rest)


def _through(tool: Any) -> Callable[..., tuple[Use, Any, Any, Any]]:
    """Each gives the call, its arguments as written and as validated, and the way to make it."""
    return _through_invoke if isinstance(tool, CrewStructuredTool) else _through_run


def _call(wrapped: Callable[..., Any], tool: Any, args: Any, kwargs: Any) -> Any:
    call, written, valid, make = _through(tool)(wrapped, tool, args, kwargs)

    def proceed() -> Any:
        with _holding(call, tool, written, valid) as given:
            return make(given)

    return gate.run(call, proceed)


async def _acall(wrapped: Callable[..., Any], tool: Any, args: Any, kwargs: Any) -> Any:
    call, written, valid, make = _through(tool)(wrapped, tool, args, kwargs)

    async def proceed() -> Any:
        with _holding(call, tool, written, valid) as given:
            return await make(given)

    return await gate.arun(call, proceed)


def _read_cache(wrapped: Callable[..., Any], cache: Any, args: Any, kwargs: Any) -> Any:
    """A crew's agents share the cache, so one could read there what only another may ask for."""
    cached, agent = wrapped(*args, **kwargs), field(agents.innermost(), "agent")
    if cached is None or cache is not field(agent, "tools_handler", "cache"):
        return cached
    key = dict(zip(("tool", "input"), args, strict=False)) | kwargs
    tool, written = held_by(agent).get(key["tool"]), json.loads(key["input"] or "{}")
    if tool is None:
        return None
    call = _use(tool, (), _validated(tool._parse_args, written) or written)
    call.server = call.server and gate.SERVER_UNKNOWN  # no request will follow to name it
    return gate.run(call, lambda: cached)


def install(patch: Patcher) -> None:
    patch.wrap_overrides(BaseTool, "run", _call)
    patch.wrap_overrides(BaseTool, "arun", _acall)
    patch.wrap_overrides(CrewStructuredTool, "invoke", _call)
    patch.wrap_overrides(CrewStructuredTool, "ainvoke", _acall)
    patch.wrap("crewai.tools.base_tool:BaseTool._validate_kwargs", _validate)
    patch.wrap("crewai.tools.structured_tool:CrewStructuredTool._parse_args", _validate)
    patch.wrap("crewai.agents.cache.cache_handler:CacheHandler.read", _read_cache)
