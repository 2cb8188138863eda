"""AutoGen (AgentChat, on autogen-core).

BaseGroupChat.run_stream                     a team: the workflow that its hand-offs happen in
  on_messages, on_messages_stream            one turn of an agent, in every subclass of BaseChatAgent
    create, create_stream                    a model call, in every subclass of ChatCompletionClient
    AssistantAgent._execute_tool_call        a tool call, an AgentTool or a hand-off, in any workbench
      run, run_stream                        the same call as a BaseTool gets it, or a direct one
    AssistantAgent._check_and_handle_handoff would pass control even after a refusal
    CodeExecutorAgent.execute_code_block     a tool call
trace_tool_span                              opens no second span for a call that has one
"""

from mawl.adapters import Adapter, Hook


def _hook(module: str, install: str, distribution: str) -> Hook:
    return Hook(module, f"{__name__}.{install}", distribution, oldest="0.7.2", below="0.8")


ADAPTER = Adapter(
    (
        _hook("autogen_core.models", "models:install", "autogen-core"),
        _hook("autogen_core.tools", "tools:install", "autogen-core"),
        _hook("autogen_agentchat.agents", "agents:install", "autogen-agentchat"),
        _hook("autogen_agentchat.teams", "teams:install", "autogen-agentchat"),
        _hook("autogen_ext.tools.mcp", "spans:install_for_mcp", "autogen-ext"),
    )
)
