"""AutoGen (AgentChat, on autogen-core).

BaseGroupChat.run_stream                     a team: the workflow that its hand-offs happen in
  on_messages, on_messages_stream            one turn of an agent, in every subclass of BaseChatAgent
    create, create_stream                    a model call, in every subclass of ChatCompletionClient
    AssistantAgent._execute_tool_call        a tool call, an AgentTool or a hand-off, in any workbench
      run_json, run_json_stream              reuse the arguments that were validated for the decision
        run, run_stream                      the same call as a BaseTool gets it, or a direct one
    AssistantAgent._check_and_handle_handoff would pass control even after a refusal
    CodeExecutorAgent.execute_code_block     a tool call
  SerializableException.from_exception       keeps a refusal from leaving the team as text
trace_tool_span, or get_tracer before 0.6.2  opens no second span for a tool call

The two methods of AssistantAgent are private. Nothing public has the call's id in every release, or sees
a hand-off while the model can still be told of its refusal.
"""

from mawl.adapters import Adapter, Hook, Probe


def _hook(module: str, install: str, distribution: str) -> Hook:
    return Hook(module, f"{__name__}.{install}", distribution, oldest="0.5.7", below="0.8")


ADAPTER = Adapter(
    (
        _hook("autogen_core.models", "models:install", "autogen-core"),
        _hook("autogen_core.tools", "tools:install", "autogen-core"),
        _hook("autogen_agentchat.agents", "agents:install", "autogen-agentchat"),
        _hook("autogen_agentchat.teams", "teams:install", "autogen-agentchat"),
        _hook("autogen_ext.tools.mcp", "spans:install_for_mcp", "autogen-ext"),
    ),
    Probe(f"{__name__}.probe:attempt"),
    f"{__name__}.chat:Chat",
)
