"""Microsoft Agent Framework.

Workflow._run_core                             finds the conversation, and each checkpoint is marked with it
Workflow._run_workflow_with_tracing            one run, within which agents hand off to each other
FunctionalWorkflow._run_core                   the same, for a function with `@workflow` (from 1.2)
  Executor.execute                             a node, which a policy's `nodes` may make an agent
  RawAgent.run                                 an agent, inside the framework's invoke_agent span
  AgentTelemetryLayer._trace_agent_invocation  the same, for agents that run elsewhere
    BaseChatClient.get_response                a model call, inside the chat span
    FunctionTool.invoke                        notes the call's id, and tells the model of a refusal
      FunctionTool.__call__                    a tool call, inside execute_tool and after all middleware
    _AutoHandoffMiddleware.process             a hand-off, whose tool is never invoked

These are patches and not middleware, which would run outside the spans and before the app's own.
Five seams are private. A workflow counts as running until the very stream that its `run` returned is closed
or dropped, so that stream cannot be wrapped. `AgentTelemetryLayer.run` is outside the agent's span. And
nothing public sees a hand-off while it can still be refused.
"""

from importlib import import_module

from mawl.adapters import Adapter, Hook, Probe
from mawl.patching import Patcher

LAYER = "maf"
SCOPE = "agent_framework"


def install(patch: Patcher) -> None:
    for part in ("agents", "models", "tools"):
        import_module(f"{__name__}.{part}").install(patch)


ADAPTER = Adapter(
    (
        Hook("agent_framework", f"{__name__}:install", "agent-framework-core", oldest="1.0", below="1.27"),
        Hook(
            "agent_framework_orchestrations._handoff",
            f"{__name__}.tools:install_handoffs",
            "agent-framework-orchestrations",
            oldest="1.0.0b260402",
            below="1.5",
        ),
    ),
    Probe(f"{__name__}.probe:attempt", {"AGENT_FRAMEWORK_USER_AGENT_DISABLED": "true"}),
    f"{__name__}.chat:Chat",
)
