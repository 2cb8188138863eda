"""CrewAI. Its own hooks are not used, because a call goes ahead when one of them raises.

Crew.kickoff, Flow.kickoff_async, Flow.resume_async   a workflow
  BaseAgent.execute_task, Agent.kickoff,              an agent run; its retries are part of it
  LiteAgent.kickoff
    Agent._execute_task, ._execute_and_build_output   the same, for an agent with `a2a`, which skips those
    BaseLLM.call, InternalInstructor.to_pydantic      a model call, on every subclass
      BaseLLM._track_token_usage_internal,            its tokens, which its result leaves out
      TokenCalcHandler.log_success_event
    BaseTool.run, CrewStructuredTool.invoke           a tool call or delegation: function calling, and ReAct
      ._validate_kwargs, ._parse_args                 give the tool the arguments that were decided on
    CacheHandler.read                                 a tool call that the cache answers
    CacheHandler.add, result_as_answer                keep a refusal from being taken for a result

Each async twin is patched alike. Each `install` says which releases have a seam.
"""

from mawl.adapters import Adapter, Hook, Probe

_QUIET = {
    "CREWAI_DISABLE_TELEMETRY": "true",
    "CREWAI_DISABLE_TRACKING": "true",
    "CREWAI_DISABLE_VERSION_CHECK": "true",
    "CREWAI_TRACING_ENABLED": "false",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
}
ADAPTER = Adapter(
    (
        Hook("crewai", f"{__name__}.runs:install", "crewai", "0.114", "1.16"),
        Hook(
            "crewai.mcp.session", f"{__name__}.mcp_session:install", "crewai", "0.114", "1.16", optional=True
        ),
    ),
    Probe("mawl_instrumentations.crewai.probe:attempt", _QUIET),
    f"{__name__}.chat:Chat",
)
