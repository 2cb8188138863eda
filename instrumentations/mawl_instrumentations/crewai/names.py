"""What a policy calls CrewAI's agents and tools."""

from __future__ import annotations

from typing import Any

from crewai.tools.base_tool import BaseTool
from crewai.tools.structured_tool import CrewStructuredTool

from mawl.gate import field, listed
from mawl_instrumentations.crewai.releases import MCPNativeTool, MCPToolWrapper, tool_name


def of_agent(agent: Any) -> str:
    """The role as it was written: a kickoff's inputs must not choose which rules apply."""
    agent = field(agent, "original_agent") or agent  # of a `LiteAgent` that works for another
    return " ".join((field(agent, "_original_role") or agent.role).split())


def original(tool: Any) -> Any:
    """The `BaseTool` that CrewAI has made a structured tool from."""
    owner = field(tool, "func", "__self__") if isinstance(tool, CrewStructuredTool) else None
    return owner if isinstance(owner, BaseTool) and owner.name == tool.name else tool


def is_mcp(tool: Any) -> bool:
    return isinstance(tool, (MCPNativeTool, MCPToolWrapper))


def of_tool(tool: Any) -> str:
    """In snake case, less the server's address that CrewAI puts before an MCP tool's name."""
    tool = original(tool)
    return str(tool.original_tool_name) if is_mcp(tool) else tool_name(tool.name)


def held_by(agent: Any) -> dict[str, Any]:
    """An agent's tools and those of its current task, by the names that its model uses."""
    held = *listed(field(agent, "tools")), *listed(field(agent, "agent_executor", "tools"))
    return {tool_name(tool.name): tool for tool in held}
