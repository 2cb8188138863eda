"""smolagents. Every seam is public.

MultiStepAgent.run                     the agent run, streamed or not
  Model.generate, .generate_stream     a model call, on every subclass
  ToolCallingAgent.execute_tool_call   turns a refusal into that one call's observation
    BaseTool.__call__                  a tool call, on every subclass; a CodeAgent's code comes straight here
    MultiStepAgent.__call__            notes a managed agent's task before a template is put around it

Before 1.20, the results of parallel tools come in the order that they finish, which a replay cannot repeat.
"""

from mawl.adapters import Adapter, Hook, Probe

ADAPTER = Adapter(
    (Hook("smolagents", f"{__name__}.agents:install", "smolagents", oldest="1.20", below="1.27"),),
    Probe(f"{__name__}.probe:attempt", {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}),
    f"{__name__}.chat:Chat",
)
