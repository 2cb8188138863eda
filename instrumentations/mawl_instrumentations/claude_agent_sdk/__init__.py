"""The Claude Agent SDK. Its loop runs in the Claude Code process, which asks this one through hooks.

    query(), ClaudeSDKClient.connect
      -> Query.start                        opens the session's agent, and adds the hooks
        PreToolUse                          decides a tool call or a delegation
        the app's hooks and can_use_tool    if they change the arguments, it is decided again
        Query._handle_sdk_mcp_request       an in-process tool runs inside its call
        PostToolUse, PostToolUseFailure     end it
        SubagentStart, SubagentStop         a sub-agent's run
      -> Query.close                        ends whatever is still open
    ClaudeSDKClient.query                   the turn belongs to the agent that asks

`Query` is private, but it is the one place that `query()` and the client both pass, and the only one where
messages are in step with the hooks. Before 0.2.177 a hook cannot be made to block when it goes unanswered, so
`stdin.py` also holds the transport's `end_input` back while Claude Code may still work.

No hook comes before a model call, and none can put a result in a tool's place. So there are no model calls,
no replay and no injected faults.
"""

from mawl.adapters import Adapter, Hook, Probe

ADAPTER = Adapter(
    (Hook("claude_agent_sdk", f"{__name__}.patches:install", "claude-agent-sdk", "0.1.55", below="0.3"),),
    Probe(f"{__name__}.probe:attempt"),
)
