"""Pydantic AI.

    Agent.iter                        every run ends here; given one more capability        runs.py
    CombinedCapability                the same hooks, before `iter` took capabilities
      wrap_run                        the agent run
      wrap_model_request              the model call                                        models.py
        Model.request, request_stream the same call, on the model that really gets it
      ToolManager.validate_tool_call  a call to an external tool, which the app is to run   tools.py
      ToolManager.execute_tool_call   says that a new tool call starts
        AbstractToolset.call_tool     the call, at the outermost toolset and again at the innermost
      FunctionSchema.call             an output function, which is how Pydantic AI hands off
      execute_choice_action           the function behind a `Choice`
    AbstractAgent.run_stream_sync     before 2.5, ends the run that it leaves open          sync_streams.py

`FunctionSchema.call` and `execute_choice_action` are private. No public hook gets an output
function's final arguments, or a choice's function.
"""

from mawl.adapters import Adapter, Hook, Probe

LAYER = "pydantic_ai"
SPAN_ATTRIBUTES = "mawl.attributes"  # in a run's metadata: attributes for the spans of its model calls

ADAPTER = Adapter(
    (Hook("pydantic_ai", f"{__name__}.runs:install", "pydantic-ai-slim", "1.78", "2.86"),),
    Probe(f"{__name__}.probe:attempt", {"PYDANTIC_AI_NO_BANNER": "1", "PYDANTIC_AI_NO_VERSION_CHECK": "1"}),
    f"{__name__}.chat:Chat",
)
