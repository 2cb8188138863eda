"""One tool call from a real client. The server is scripted, so only the client's gate can stop it."""

import asyncio
import sys
from collections.abc import Callable

from mcp import ClientSession, StdioServerParameters, stdio_client

from mawl_instrumentations.mcp import wire

# One result serves for the handshake, the listing and the call.
_SERVER = """
import json, sys
for request in map(json.loads, sys.stdin):
    if "id" in request:
        result = {
            "protocolVersion": request.get("params", {}).get("protocolVersion"),
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "scripted", "version": "1"},
            "tools": [{"name": sys.argv[1], "inputSchema": {"type": "object"}}],
            "content": [{"type": "text", "text": "received"}],
        }
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
"""


def attempt(tool: Callable[[str], str]) -> None:
    async def call() -> wire.Json:
        server = StdioServerParameters(command=sys.executable, args=["-I", "-c", _SERVER, tool.__name__])
        async with stdio_client(server) as (read, write), ClientSession(read, write) as session:
            await session.initialize()
            return wire.dump(await session.call_tool(tool.__name__, {"order_id": "4417"}))

    if asyncio.run(call())["content"][0]["text"] == "received":
        tool("4417")
