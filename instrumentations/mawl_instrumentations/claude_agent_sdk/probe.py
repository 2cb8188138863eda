"""One call of an in-process tool, by a scripted stand-in for the Claude Code process."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from typing import Any

import claude_agent_sdk as sdk

from mawl.demo.claude_code import ScriptedCli


def attempt(tool: Callable[[str], str]) -> None:
    async def run(arguments: dict[str, Any]) -> dict[str, Any]:
        return {"content": [{"type": "text", "text": tool(arguments["order_id"])}]}

    server = sdk.create_sdk_mcp_server("desk", tools=[sdk.tool(tool.__name__, "", {"order_id": str})(run)])
    options = sdk.ClaudeAgentOptions(mcp_servers={"desk": server})
    cli = ScriptedCli({"clerk": [[(f"mcp__desk__{tool.__name__}", {"order_id": "4417"})], "Done."]})

    async def talk() -> None:
        async for _ in sdk.query(prompt="Refund 4417.", options=options, transport=cli):
            pass

    asyncio.run(talk())
