"""Google's Agent Development Kit.

Runner.run_async, .run_live               one run, within which agents transfer to each other
  LlmAgent._run_impl                      an agent that gives out tasks, over all of its turns
    _dispatch_task_fc                     one such task, which ADK runs as no tool
  BaseAgent._run_with_lifecycle           an agent, inside ADK's invoke_agent span
    _record_model_responses               a model call, inside generate_content
    _call_tool_async,
    _call_tool_in_thread_pool             a tool call, inside execute_tool and after the app's callbacks
      FunctionTool.run_async              the same call, as a subclass has left it, or one that the app makes
  _ToolNode._run_tool_with_plugin_callbacks
                                          a tool that is a workflow's node

These are patches and not a plugin: a plugin misses runners built earlier, and sees arguments that a later
callback can still change.
"""

from importlib import import_module

from mawl.adapters import Adapter, Hook
from mawl.patching import Patcher

LAYER = "adk"
SCOPE = "gcp.vertex.agent"


def install(patch: Patcher) -> None:
    for part in ("agents", "models", "tools"):
        import_module(f"{__name__}.{part}").install(patch)


ADAPTER = Adapter((Hook("google.adk", f"{__name__}:install", "google-adk", oldest="2.16.1", below="3"),))
