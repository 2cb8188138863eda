"""The OpenAI Agents SDK. Its hooks only observe, so the seams are the functions that do the work.

    Runner.run, run_sync  -> AgentRunner.run                          a workflow            runs.py
    Runner.run_streamed   -> start_streaming, in the run's own task   the same
      run_single_turn, run_single_turn_streamed                       an agent, from its first turn
      InputGuardrail.run, OutputGuardrail.run                         the same, around its guardrails
      resolve_interrupted_turn                                        the same, after an approval
        get_model                                                     model calls           models.py
        invoke_function_tool, later _invoke_..._with_metadata         a tool call           tools.py
          tool.on_invoke_tool                                         one too, if the app calls it itself
            FuncSchema.params_pydantic_model                          validation, once      arguments.py
            maybe_invoke_function_tool_failure_error_function         the error that it would swallow
        execute_handoffs                                              a hand-off            handoffs.py
        Shell-, LocalShell-, ApplyPatch-, CustomTool-, ComputerAction a tool call           builtin.py

`patches.py` says where each is in which release. Before 0.10.4 a tool's `on_invoke_tool` is a closure, and
is gated when it is read (`invokers.py`). `internals.py` reads what a tool keeps to itself.

The run loop's seams are not public, because nothing public qualifies. No public call spans a turn or a
streamed run. An error in a `RunHooks` method ends the run. A tool guardrail belongs to one tool, and comes
before validation. `get_model` sees every model, even a provider's that is no subclass of `Model`.
"""

from mawl.adapters import Adapter, Hook, Probe


def _hook(module: str, install: str, *exports: str) -> Hook:
    return Hook(module, f"{__name__}.{install}", "openai-agents", "0.1", "0.31", exports)


ADAPTER = Adapter(
    (
        _hook("agents", "patches:install", "Runner", "RunConfig", "function_tool"),
        _hook("agents.realtime.runner", "patches:install_realtime", "RealtimeRunner"),
    ),
    Probe(f"{__name__}.probe:attempt", {"OPENAI_AGENTS_DISABLE_TRACING": "true"}),
    f"{__name__}.chat:Chat",
)
