"""LangGraph and LangChain.

    Pregel.stream, .astream                   an agent or a workflow; every way to run a graph passes here
      SyncPregelLoop.__enter__, and async     reads back who had control when the run was paused
      PregelLoop._put_checkpoint              after each step: who passes control to which node
      _runner.run_with_retry, and async       a node: an agent, or code that acts for the one before it
        BaseChatModel._generate_with_cache    a model call; .stream and ._iter_v2_events go round that one
        BaseLLM._generate_helper, .stream     a call to a text-completion model
        BaseTool.run, .arun                   a tool call; a `Command` in its result may be a hand-off
          BaseTool._parse_input               gives the tool the very arguments that were decided on
    RemoteGraph.stream, .astream              an agent that runs elsewhere

Callbacks are not used: one that raises is logged, and the tool runs all the same.
"""

from mawl.adapters import Adapter, Hook


def _core(module: str, install: str) -> Hook:
    return Hook(f"langchain_core.{module}", f"{__name__}.{install}", "langchain-core", "1.2.5", "2")


def _graph(module: str, install: str) -> Hook:
    return Hook(f"langgraph.{module}", f"{__name__}.{install}", "langgraph", "1.0.5", "2")


ADAPTER = Adapter(
    (
        _core("tools.base", "tools:install"),
        _core("language_models.chat_models", "models:install"),
        _core("language_models.llms", "models:install_for_completions"),
        _graph("pregel.main", "graphs:install"),
        _graph("pregel.remote", "graphs:install_for_remote"),
    )
)
