"""A hook's input as a call."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from mawl import gate
from mawl.gate import field, listed
from mawl_instrumentations.mcp import addresses

Json = dict[str, Any]

LAYER = "claude_agent_sdk"
_STARTS_AN_AGENT = ("Agent", "Task")


class Agent(gate.AgentCall):
    layer = LAYER

    def read(self, result: Any) -> gate.Outcome:
        return result if isinstance(result, gate.Outcome) else gate.Outcome(result)


class Tool(gate.ToolCall):
    layer = LAYER

    def wrap(self, value: object) -> Any:
        raise NotImplementedError("Claude Code runs its tools itself")

    def read(self, result: Any) -> gate.Outcome:
        if isinstance(result, gate.Outcome):
            return result
        blocks = field(result, "content") if self.target else result
        texts = [field(block, "text") for block in listed(blocks)]
        return gate.Outcome("\n".join(texts) if texts and all(isinstance(t, str) for t in texts) else result)


def tool(asked: Json, servers: Mapping[str, Any], in_process: Mapping[str, Any]) -> Tool:
    """`servers` are the app's configurations, and `in_process` those of them that it runs itself."""
    name, arguments = asked["tool_name"], asked["tool_input"]
    call = Tool(name, arguments, asked["tool_use_id"])
    if name in _STARTS_AN_AGENT:
        call.target, call.mode = arguments.get("subagent_type") or "general-purpose", "return_to_caller"
    elif name.startswith("mcp__"):
        server = field(asked, "mcp_server", "name") or name.split("__")[1]
        prefix = f"mcp__{re.sub(r'[^A-Za-z0-9_-]', '_', server)}__"
        call.name = name.removeprefix(prefix) if name.startswith(prefix) else name.split("__", 2)[-1]
        call.server = None if server in in_process else _address(servers.get(server))
    return call


def _address(configured: Any) -> str:
    if url := field(configured, "url"):
        return addresses.of_url(url).text
    if command := field(configured, "command"):
        return addresses.of_command(command, field(configured, "args") or ()).text
    return gate.SERVER_UNKNOWN  # it comes from a settings file or a plugin
