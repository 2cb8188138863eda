"""CrewAI. Its own hooks are not used, because a call goes ahead when one of them raises.

Crew.kickoff, Flow.kickoff_async, Flow.resume_async   a workflow
  BaseAgent.execute_task, Agent.kickoff               an agent run; its retries are part of it
    Agent._check_execution_error                      keeps a refusal from being retried
    BaseLLM.call                                      a model call, on every subclass
      BaseLLM._track_token_usage_internal             its tokens, which its result leaves out
    CacheHandler.read                                 a tool call that the opt-in cache answers
    BaseTool.run, CrewStructuredTool.invoke           a tool call or delegation: function calling, and ReAct
      ._validate_kwargs, ._parse_args                 give the tool the arguments that were decided on

Each has an async twin, patched alike.
"""

from mawl.adapters import Adapter, Hook

ADAPTER = Adapter((Hook("crewai", "mawl_instrumentations.crewai.runs:install", "crewai", "1.15.44", "2"),))
