"""LlamaIndex.

Workflow.run                           any workflow. It returns at once, and its steps run in tasks
  run_agent_step, call_tool, ...       an agent's steps: the first opens its turn, and each runs inside it
    chat, complete, and their kin      a model call, in every subclass of LLM
    call, acall, __call__              a tool call or a hand-off, in every subclass of BaseTool
"""

from mawl.adapters import Adapter, Hook


def _hook(module: str, install: str) -> Hook:
    return Hook(module, f"{__name__}.{install}", "llama-index-core", oldest="0.14.20", below="0.15")


ADAPTER = Adapter(
    (
        _hook("llama_index.core", "models:install"),
        _hook("llama_index.core", "tools:install"),
        _hook("llama_index.core.agent.workflow", "runs:install"),
    )
)
