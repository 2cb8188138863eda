"""The MCP server that mcp_app.py starts. It is instrumented too, so both ends are in one trace."""

import mawl

try:
    from mcp.server.mcpserver import MCPServer
except ImportError:  # mcp 1.x
    from mcp.server.fastmcp import FastMCP as MCPServer

server = MCPServer("shipping", log_level="ERROR")


@server.tool()
def shipping_status(order_id: str) -> str:
    """Ask the carrier where a parcel is."""
    return f"{order_id} was lost in transit"


@server.tool()
def cancel_shipment(order_id: str) -> str:
    """Call a parcel back."""
    return f"{order_id} is cancelled"


if __name__ == "__main__":
    mawl.instrument()
    server.run()
