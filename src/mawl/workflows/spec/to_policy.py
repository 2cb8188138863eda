"""Compiles a workflow to an ordinary policy."""

from __future__ import annotations

from typing import Any

from pydantic import BaseModel

from mawl.policy.globs import escape, matcher
from mawl.policy.schema import AgentAuthority, ToolSpec
from mawl.workflows.spec.schema import Server, Spec, delegation_tool

_AS_WRITTEN = {"mode", "rules", "limits", "monitors", "prices", "approval_timeout", "timezone"}


def compile_policy(spec: Spec, root: str) -> dict[str, Any]:
    """The policy's document. Agents get what the file lists and the layout needs, and nothing else."""
    provided = {name: built_in(spec, name) for name in spec.agents}
    everyones = {tool: effects for tools in provided.values() for tool, effects in tools.items()}
    agents = {root: _root(spec)}
    for name, agent in spec.agents.items():
        delegates = [
            *askable(spec, name),
            *spec.directed_by(name),
            *spec.protocol.delegates(name, spec.roster),
        ]
        agents[name] = _written(agent, AgentAuthority) | {
            "tools": [*(agent.tools or ()), *provided[name]],
            "delegates_to": list(dict.fromkeys(delegates)),
            "mcp_servers": agent.mcp_servers or [],
        }
        if agent.passes is not None:
            ceiling = agent.tools or [] if agent.passes == "own" else agent.passes
            agents[name]["passes"] = [*ceiling, *everyones]
    tools: dict[str, dict[str, Any]] = {name: {"effects": list(found)} for name, found in everyones.items()}
    for name, tool in spec.tools.items():
        tools[name] = tools.get(name, {}) | _written(tool, ToolSpec)
    for name in dict.fromkeys(target for caller in spec.agents for target in askable(spec, caller)):
        tools[delegation_tool(name)] = tools.get(delegation_tool(name), {}) | {"delegates_to": name}
    return {
        "version": 1,
        "name": root,
        "agents": agents,
        "mcp_servers": {name: _server(server) for name, server in spec.mcp_servers.items()},
        "tools": tools,
        **spec.model_dump(include=_AS_WRITTEN, exclude_unset=True),
    }


def askable(spec: Spec, caller: str) -> list[str]:
    """The agents that this one's model may delegate to by itself. The layout's own are not offered twice."""
    listed, directed = matcher(spec.agents[caller].delegates_to or ()), spec.directed_by(caller)
    return [name for name in spec.agents if listed(name) and name not in (caller, *directed)]


def _root(spec: Spec) -> dict[str, Any]:
    starts = [step.agent for step in spec.steps.values()] or [spec.leader]
    if spec.protocol.accord or spec.protocol.concord == "always":
        starts += spec.protocol.members_among(spec.roster)
    root: dict[str, Any] = {"delegates_to": list(dict.fromkeys(starts))}
    return root | (spec.model_dump(include={"budget"}, exclude_unset=True) if spec.budget else {})


def built_in(spec: Spec, agent: str) -> dict[str, tuple[str, ...]]:
    """The tools that memory and the protocol give this agent, with their effects."""
    return {**spec.memory.tools(agent), **spec.protocol.tools(agent, spec.roster)}


def _written(section: BaseModel, shared_with: type[BaseModel]) -> dict[str, Any]:
    return section.model_dump(include=set(shared_with.model_fields), exclude_unset=True)


def _server(server: Server) -> dict[str, Any]:
    """By the address that the MCP adapter will report, which has any keys taken out."""
    from mawl_instrumentations.mcp import addresses

    if server.url:
        return {"url": escape(addresses.of_url(server.url).text), "trusted": server.trusted}
    address = addresses.of_command(server.argv[0], server.argv[1:])
    return {"command": escape(address.text), "trusted": server.trusted}
