"""A server on the Python SDK, on stdio or else on the listening socket that its argument names."""

import socket
import sys
from pathlib import Path
from typing import Annotated

import uvicorn
from pydantic import Field

try:
    from mcp.server.mcpserver import MCPServer
except ImportError:
    from mcp.server.fastmcp import FastMCP as MCPServer

server = MCPServer("bank", log_level="ERROR")


@server.tool()
def send_refund(amount: Annotated[int, Field(json_schema_extra={"x-mcp-header": "Amount"})]) -> str:
    with Path("paid").open("a") as file:
        print(amount, file=file)
    return "paid"


@server.tool()
async def echo(message: str) -> str:
    return message


if sys.argv[1:]:
    config = uvicorn.Config(server.streamable_http_app(), log_level="error")
    uvicorn.Server(config).run([socket.socket(fileno=int(sys.argv[1]))])
else:
    server.run()
