"""Strands Agents.

Swarm.stream_async, Graph.stream_async   one run, within which agents hand off to each other
  Agent._run_loop                        every way to run an agent, inside Strands' invoke_agent span
    ModelProxy.__init__                  made for each model call; its model is put behind the gate
    _run_tool                            a tool call, inside execute_tool and after hooks and middleware

These are patches and not middleware, which would miss agents built earlier and run outside Strands' spans.
"""

from importlib import import_module

from mawl.adapters import Adapter, Hook
from mawl.patching import Patcher

LAYER = "strands"
SCOPE = "strands.telemetry.tracer"


def install(patch: Patcher) -> None:
    for part in ("agents", "models", "tools"):
        import_module(f"{__name__}.{part}").install(patch)


ADAPTER = Adapter(
    (Hook("strands", f"{__name__}:install", "strands-agents", oldest="1.69", below="2", exports=("Agent",)),)
)
