"""Microsoft Agent Framework.

Workflow._run_workflow_with_tracing            one run, within which agents hand off to each other
  RawAgent.run                                 an agent, inside the framework's invoke_agent span
  AgentTelemetryLayer._trace_agent_invocation  the same, for agents that run elsewhere
    BaseChatClient.get_response                a model call, inside the chat span
    FunctionTool.invoke                        notes the call's id, and tells the model of a refusal
      FunctionTool._invoke_function            a tool call, inside execute_tool and after all middleware
    _AutoHandoffMiddleware.process             a hand-off, whose tool is never invoked

These are patches and not middleware, which would run outside the spans and before the app's own.
"""

from importlib import import_module

from mawl.adapters import Adapter, Hook
from mawl.patching import Patcher

LAYER = "maf"
SCOPE = "agent_framework"


def install(patch: Patcher) -> None:
    for part in ("agents", "models", "tools"):
        import_module(f"{__name__}.{part}").install(patch)


ADAPTER = Adapter(
    (
        Hook("agent_framework", f"{__name__}:install", "agent-framework-core", oldest="1.26", below="2"),
        Hook(
            "agent_framework_orchestrations._handoff",
            f"{__name__}.tools:install_handoffs",
            "agent-framework-orchestrations",
            oldest="1.4.2",
            below="2",
        ),
    )
)
