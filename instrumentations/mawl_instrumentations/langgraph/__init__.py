"""LangGraph and LangChain. An app that has only langchain-core gets the seams of models and tools.

    Pregel.stream, .astream                   an agent or a workflow; every way to run a graph passes here
      SyncPregelLoop.__enter__, and async     reads back who had control when the run was paused
      PregelLoop._put_checkpoint              after each step: who passes control to which node
      _runner.run_with_retry, and async       a node: an agent, or code that acts for the one before it
        BaseChatModel._generate_with_cache    a model call; .stream and ._iter_v2_events go round that one
        BaseLLM.generate, .stream             a call to a text-completion model
        BaseTool.run, .arun                   a tool call; a `Command` in its result may be a hand-off
          BaseTool._to_args_and_kwargs        gives the tool the very arguments that were decided on
        a subclass's own run or invoke        a tool call too, if it does not call the inherited one
    StateGraph.compile                        notes where a graph with no name was made
    RemoteGraph.stream, .stream_events        an agent that runs elsewhere

`denials.py` has the seams of retries, fallbacks and `return_direct`.

Callbacks are not used: one that raises is logged, and the tool runs all the same. So the private seams have
no public counterpart. Nothing public runs around a node, sees a step's writes before they are saved, or comes
between a tool's validators and its function, and a chat model's `generate` makes a whole batch of calls.
"""

from mawl.adapters import Adapter, Hook, Probe


def _graph(module: str, install: str) -> Hook:
    return Hook(f"langgraph.{module}", f"{__name__}.{install}", "langgraph", "0.6.0", "1.4")


def _core(module: str, install: str) -> Hook:
    return Hook(f"langchain_core.{module}", f"{__name__}.{install}", "langchain-core", "0.3.0", "1.10")


def _middleware(module: str, install: str) -> Hook:
    module = f"langchain.agents.middleware.{module}"
    return Hook(module, f"{__name__}.{install}", "langchain", "1.0.0", "1.8", optional=True)


_TRACING = ("LANGSMITH_TRACING", "LANGSMITH_TRACING_V2", "LANGCHAIN_TRACING", "LANGCHAIN_TRACING_V2")

ADAPTER = Adapter(
    (
        # `pregel` and `tools` are in every release, so one that is too old is refused and not passed over.
        _graph("pregel", "graphs:install"),
        _graph("graph.state", "graphs:install_for_builders"),
        _graph("pregel.remote", "graphs:install_for_remote"),
        _core("tools", "tools:install"),
        _core("caches", "models:install_for_caches"),
        _core("language_models.chat_models", "models:install"),
        _core("language_models.llms", "models:install_for_completions"),
        _graph("graph._branch", "denials:install_for_edges"),
        _graph("pregel._retry", "denials:install_for_node_retries"),
        _core("runnables.fallbacks", "denials:install_for_runnable_fallbacks"),
        _core("runnables.retry", "denials:install_for_runnable_retries"),
        _middleware("model_fallback", "denials:install_for_model_fallbacks"),
        _middleware("model_retry", "denials:install_for_model_retries"),
    ),
    Probe(f"{__name__}.probe:attempt", dict.fromkeys(_TRACING, "false")),
    f"{__name__}.chat:Chat",
)
