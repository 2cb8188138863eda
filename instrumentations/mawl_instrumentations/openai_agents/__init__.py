"""The OpenAI Agents SDK. Its hooks only observe, so the patches are on the functions that do the work.

    Runner.run, run_sync  -> AgentRunner.run                          a workflow            runs.py
    Runner.run_streamed   -> start_streaming, in the run's own task   the same
      run_single_turn, run_single_turn_streamed                       an agent, from its first turn
      resolve_interrupted_turn                                        the same, after an approval
        get_model                                                     model calls           models.py
        _invoke_function_tool_with_metadata                           a tool call           tools.py
          tool.on_invoke_tool                                         one too, if the app calls it itself
          maybe_invoke_function_tool_failure_error_function           the error that it would swallow
        execute_handoffs                                              a hand-off            handoffs.py
        Shell-, LocalShell-, ApplyPatch-, CustomTool-, ComputerAction a tool call           builtin.py

The SDK's modules import these by name, so each is patched in the module that calls it.
"""

from mawl.adapters import Adapter, Hook


def _hook(module: str, install: str, *exports: str) -> Hook:
    return Hook(module, f"{__name__}.{install}", "openai-agents", "0.25", "0.31", exports)


ADAPTER = Adapter(
    (
        _hook("agents", "patches:install", "Runner", "RunConfig", "function_tool"),
        _hook("agents.realtime.runner", "patches:install_realtime", "RealtimeRunner"),
    )
)
