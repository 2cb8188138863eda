"""Where the SDK is patched. Its modules import functions by name, so each is patched where it is called."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, get_origin

import agents
from agents.function_schema import FuncSchema
from agents.result import RunResultBase

from mawl import gate
from mawl.patching import Patcher, Proceed, SeamError
from mawl_instrumentations.openai_agents import (
    builtin,
    handoffs,
    internals,
    invokers,
    models,
    runs,
    sessions,
    tools,
)

_LOOP = "agents.run_internal.run_loop"
_EXECUTION = "agents.run_internal.tool_execution"


def install(patch: Patcher) -> None:
    _runs(patch)
    _function_tools(patch)
    _builtin_tools(patch)


def _runs(patch: Patcher) -> None:
    patch.intercept("agents.run:AgentRunner.run", runs.run)
    patch.intercept("agents.guardrail:InputGuardrail.run", runs.guardrail)
    patch.intercept("agents.guardrail:OutputGuardrail.run", runs.guardrail)
    patch.intercept_reads(RunResultBase, "last_response_id", sessions.read_response_id)
    if not patch.since("0.8"):  # which made functions of these methods, and brought approvals
        patch.intercept("agents.run:AgentRunner._start_streaming", runs.run_streamed)
        patch.intercept("agents.run:AgentRunner._run_single_turn", runs.turn)
        patch.intercept("agents.run:AgentRunner._run_single_turn_streamed", runs.turn_streamed)
        patch.intercept("agents.run:AgentRunner._get_model", models.get_model)
        patch.intercept("agents._run_impl:RunImpl.execute_handoffs", handoffs.execute_and_answer)
        return
    if patch.since("0.14"):  # without these, a resumed run cannot be held to its hand-offs' ceilings
        _require_fields(
            agents.RunState, "_starting_agent", "_model_responses", "_generated_items", "_session_items"
        )
        _require_fields(agents.Handoff, "_agent_ref")
    turn = runs.bound_turn if patch.since("0.14") else runs.turn
    turn_streamed = runs.bound_turn_streamed if patch.since("0.14") else runs.turn_streamed
    hand_off = handoffs.execute if patch.since("0.25") else handoffs.execute_and_answer
    patch.intercept("agents.run:start_streaming", runs.run_or_resume_streamed)
    patch.intercept("agents.run:run_single_turn", turn)
    patch.intercept("agents.run:resolve_interrupted_turn", turn)
    patch.intercept(f"{_LOOP}:resolve_interrupted_turn", turn)
    patch.intercept(f"{_LOOP}:run_single_turn_streamed", turn_streamed)
    patch.intercept(f"{_LOOP}:get_model", models.get_model)
    patch.intercept("agents.run_internal.turn_resolution:execute_handoffs", hand_off)


def _function_tools(patch: Patcher) -> None:
    internals.check()
    _intercept_field(patch, FuncSchema, "params_pydantic_model", tools.read_parameters_model)
    if patch.since("0.19"):
        for module in (_EXECUTION, "agents.tool"):  # the second is realtime sessions' way in
            patch.intercept(f"{module}:_invoke_function_tool_with_metadata", tools.invoke_with_metadata)
    elif patch.since("0.9"):
        patch.intercept(f"{_EXECUTION}:invoke_function_tool", tools.invoke)
    ending = patch.first(
        "agents.run_internal.turn_resolution:check_for_final_output_from_tools",
        "agents._run_impl:RunImpl._check_for_final_output_from_tools",
    )
    patch.intercept(ending, tools.final_output)
    for hooks in (agents.RunHooks, agents.AgentHooks):
        patch.intercept_overrides(get_origin(hooks) or hooks, "on_tool_end", tools.on_tool_end)
    if patch.since("0.9"):
        patch.intercept("agents.exceptions:ToolTimeoutError.__init__", tools.note_timeout)
    if patch.since("0.10.4"):
        patch.intercept("agents.tool:_FailureHandlingFunctionToolInvoker.__call__", tools.call_invoker)
        patch.intercept("agents.tool:maybe_invoke_function_tool_failure_error_function", tools.handle_failure)
    else:
        _intercept_field(patch, agents.FunctionTool, "on_invoke_tool", invokers.read)


def _builtin_tools(patch: Patcher) -> None:
    actions = "agents.run_internal.tool_actions" if patch.since("0.8") else "agents._run_impl"
    patch.intercept(f"{actions}:LocalShellAction.execute", builtin.local_shell)
    if patch.since("0.5.1"):
        patch.intercept(f"{actions}:ShellAction.execute", builtin.shell)
        patch.intercept(f"{actions}:ApplyPatchAction.execute", builtin.apply_patch)
    if patch.since("0.14"):
        patch.intercept(f"{actions}:CustomToolAction.execute", builtin.custom)
    if patch.since("0.8"):
        computer = builtin.computer_batch if patch.since("0.11") else builtin.computer
        patch.intercept(f"{actions}:ComputerAction._execute_action_and_capture", computer)
    else:
        for kind in ("sync", "async"):
            patch.intercept(f"{actions}:ComputerAction._get_screenshot_{kind}", builtin.computer)


def install_realtime(patch: Patcher) -> None:
    def run(proceed: Proceed) -> Any:
        gate.unseen("a realtime session's agents, hand-offs and model")
        return proceed()

    patch.intercept("agents.realtime.runner:RealtimeRunner.run", run)
    if patch.since("0.9") and not patch.since("0.19"):
        patch.intercept("agents.realtime.session:invoke_function_tool", tools.invoke)


def _require_fields(kind: Any, *fields: str) -> None:
    for field in fields:
        if field not in kind.__dataclass_fields__:
            raise SeamError(f"{kind.__module__}:{kind.__name__}.{field} is missing")


def _intercept_field(patch: Patcher, kind: Any, field: str, read: Callable[[Any, Any, str], Any]) -> None:
    """Answer each read of a dataclass's field with `read(instance, value, the module that reads it)`."""
    _require_fields(kind, field)
    patch.intercept_reads(
        kind, field, lambda instance, value, frame: read(instance, value, frame.f_globals.get("__name__", ""))
    )
