"""Google's Agent Development Kit.

Runner.run_async, .run_live               one run, within which agents transfer to each other
  BaseAgent.run_async, .run_live          finds an agent whose next method the app has replaced
  BaseAgent._run_async_impl,
    ._run_live_impl                       an agent of any class, inside ADK's invoke_agent span
    BaseLlmFlow._run_and_handle_error     a model call, inside generate_content
      BaseLlm.generate_content_async      the same call, if a fallback sends it to another model
    PluginManager.run_before_tool_callback
                                          finds a tool whose `run_async` the app has replaced
    BaseTool.run_async                    a tool call, inside execute_tool and after the app's callbacks
      FunctionTool.run_async              the same call, as a subclass has left it
        ._preprocess_args                 gets the arguments that were decided on, so validators run once
    PluginManager.run_after_tool_callback keeps a denial from the agent's callbacks

From 2.0, `workflows.py` adds tasks and a graph's nodes. Up to 2.6, `live.py` adds two ways round `run_async`.
Before 1.29, a live session's worker thread loses track of the call that it runs.

These are patches and not a plugin: a plugin misses runners built earlier, and sees arguments that a later
callback can still change. `BaseAgent.run_async` is outside ADK's span. `BaseLlm.generate_content_async` also
serves calls that are no part of an agent's turn, which recordings hold in their client library's form.
"""

from importlib import import_module

from mawl.adapters import Adapter, Hook, Probe
from mawl.patching import Patcher

LAYER = "adk"
SCOPE = "gcp.vertex.agent"


def install(patch: Patcher) -> None:
    parts = ["agents", "models", "tools"]
    if patch.since("2.0"):
        parts.append("workflows")
    if not patch.since("2.7" if patch.since("2.0") else "1.39.1"):  # 1.x has had fixes from 2.x
        parts.append("live")
    for part in parts:
        import_module(f"{__name__}.{part}").install(patch)


ADAPTER = Adapter(
    (Hook("google.adk", f"{__name__}:install", "google-adk", oldest="1.29", below="2.18"),),
    Probe(f"{__name__}.probe:attempt"),
    f"{__name__}.chat:Chat",
)
