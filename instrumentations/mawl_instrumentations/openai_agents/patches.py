"""Where the SDK is patched."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from mawl import gate
from mawl.patching import Patcher
from mawl_instrumentations.openai_agents import builtin, handoffs, models, runs, tools

_LOOP = "agents.run_internal.run_loop"
_ACTIONS = "agents.run_internal.tool_actions"


def install(patch: Patcher) -> None:
    patch.wrap("agents.run:AgentRunner.run", runs.run)
    patch.wrap("agents.run:start_streaming", runs.run_streamed)
    patch.wrap("agents.run:run_single_turn", runs.turn)
    patch.wrap("agents.run:resolve_interrupted_turn", runs.turn)
    patch.wrap(f"{_LOOP}:run_single_turn_streamed", runs.turn_streamed)
    patch.wrap(f"{_LOOP}:resolve_interrupted_turn", runs.turn)
    patch.wrap(f"{_LOOP}:get_model", models.get_model)

    patch.wrap("agents.run_internal.tool_execution:_invoke_function_tool_with_metadata", tools.invoke)
    patch.wrap("agents.tool:_invoke_function_tool_with_metadata", tools.invoke)  # realtime sessions' way in
    patch.wrap("agents.tool:_FailureHandlingFunctionToolInvoker.__call__", tools.invoke_directly)
    patch.wrap("agents.tool:maybe_invoke_function_tool_failure_error_function", tools.handle_failure)
    patch.wrap("agents.exceptions:ToolTimeoutError.__init__", tools.note_timeout)
    patch.wrap("agents.run_internal.turn_resolution:execute_handoffs", handoffs.execute)

    patch.wrap(f"{_ACTIONS}:ShellAction.execute", builtin.shell)
    patch.wrap(f"{_ACTIONS}:LocalShellAction.execute", builtin.local_shell)
    patch.wrap(f"{_ACTIONS}:ApplyPatchAction.execute", builtin.apply_patch)
    patch.wrap(f"{_ACTIONS}:CustomToolAction.execute", builtin.custom)
    patch.wrap(f"{_ACTIONS}:ComputerAction._execute_action_and_capture", builtin.computer)


def install_realtime(patch: Patcher) -> None:
    def run(wrapped: Callable[..., Any], _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        gate.unseen("a realtime session's agents, hand-offs and model")
        return wrapped(*args, **kwargs)

    patch.wrap("agents.realtime.runner:RealtimeRunner.run", run)
