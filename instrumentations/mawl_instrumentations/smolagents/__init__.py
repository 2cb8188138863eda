"""smolagents.

MultiStepAgent.run                     the agent run, streamed or not
  Model.generate, .generate_stream     a model call, on every subclass
  ToolCallingAgent.execute_tool_call   turns a refusal into that one call's observation
    BaseTool.__call__                  a tool call, on every subclass; a CodeAgent's code comes straight here
    MultiStepAgent.__call__            notes a managed agent's task before a template is put around it
"""

from mawl.adapters import Adapter, Hook

ADAPTER = Adapter(
    (Hook("smolagents", "mawl_instrumentations.smolagents.agents:install", "smolagents", "1.24", "2"),)
)
