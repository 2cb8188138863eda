"""Pydantic AI.

Agent.iter                       every way to run an agent ends here; given one more capability
  wrap_run                       the agent run
  wrap_model_request             the model call
  ToolManager._raw_execute       a tool call, after the app's hooks have rewritten its arguments
    FunctionToolset.call_tool    the same call, after the app's wrapper toolsets have
  wrap_output_process            names the output function that is about to run
    execute_output_function      its call, which is how Pydantic AI hands off
"""

from mawl.adapters import Adapter, Hook

SPAN_ATTRIBUTES = "mawl.attributes"  # in a run's metadata: attributes for the spans of its model calls

ADAPTER = Adapter(
    (Hook("pydantic_ai", "mawl_instrumentations.pydantic_ai.hooks:install", "pydantic-ai-slim", "2.68", "3"),)
)
