"""LlamaIndex.

Workflow.run                           any workflow. It returns at once, and its steps run in tasks
  run_agent_step, call_tool, ...       an agent's steps: the first opens its turn, and each runs inside it
  WorkflowHandler.set_exception        unwraps a refusal, before 0.14
BaseAgent.chat, and its kin            a run of one of the agents that 0.13 removed
    chat, complete, and their kin      a model call, in every subclass of LLM
    call, acall, __call__              a tool call or a hand-off, in every subclass of BaseTool

Every seam is public.
"""

from mawl.adapters import Adapter, Hook, Probe


def _hook(module: str, install: str) -> Hook:
    return Hook(module, f"{__name__}.{install}", "llama-index-core", oldest="0.12.45", below="0.15")


ADAPTER = Adapter(
    (
        _hook("llama_index.core", "models:install"),
        _hook("llama_index.core", "tools:install"),
        _hook("llama_index.core", "legacy:install"),
        _hook("llama_index.core.agent.workflow", "runs:install"),
        Hook(
            "workflows.runtime.types.results",
            f"{__name__}.pauses:install",
            "llama-index-workflows",
            oldest="1.0.1",
            below="2.27",
            exports=("WaitingForEvent",),
            optional=True,
        ),
    ),
    Probe(f"{__name__}.probe:attempt"),
    f"{__name__}.chat:Chat",
    # It holds a class, which the framework would import by its recorded name.
    unreplayable={"WaitingForEvent": "waited for an event"},
)
