"""Strands Agents.

Swarm.stream_async, Graph.stream_async   one run, within which agents hand off to each other
  Graph._execute_node                    a node, which a policy's `nodes` may make an agent
  Agent._run_loop                        every way to run an agent, inside Strands' invoke_agent span
    HookRegistry.invoke_callbacks_async  finds a model or tool whose `stream` the app has replaced,
                                         and keeps a denial from being retried
    MiddlewareRegistry.invoke            the same, for one that middleware has put in another's place
    Model.stream, .structured_output     a model call, inside chat
    AgentTool.stream                     a tool call, inside execute_tool and after hooks and middleware
      FunctionToolMetadata.validate_input
                                         gets the arguments that were decided on, so validators run once

Before 1.42, the results of parallel tools come in the order that they finish, which a replay cannot repeat.

These are patches and not middleware, which would miss agents built earlier and run outside Strands' spans.
`Agent.stream_async` is outside its span too, and also answers a repeated request without running the agent.
"""

from importlib import import_module

from mawl.adapters import Adapter, Hook, Probe
from mawl.patching import Patcher

LAYER = "strands"
SCOPE = "strands.telemetry.tracer"


def install(patch: Patcher) -> None:
    for part in ("agents", "models", "tools", "replaced"):
        import_module(f"{__name__}.{part}").install(patch)


ADAPTER = Adapter(
    (
        Hook(
            "strands",
            f"{__name__}:install",
            "strands-agents",
            oldest="1.42",
            below="1.73",
            exports=("Agent",),
        ),
    ),
    Probe(f"{__name__}.probe:attempt"),
    f"{__name__}.chat:Chat",
)
