"""The MCP SDK, 1.x and 2.x, as client and as server, and FastMCP on top of it.

    stdio_client, streamable_http_client, ...   note which address each pair of streams leads to
    ClientSession.send_request                  1.x to 2.3: the request meets the gate
    ClientSession._run_middleware               from 2.4: the same, after middleware has changed it
    ClientSession.list_tools (1.x),
      ._absorb_tool_listing (2.x)               note the definitions that the app has seen, cached or not
    ClientSession._received_notification (1.x),
      ._intercept_notification (2.x)            forget definitions when the list has changed
    Client.read_resource
      ClientResponseCache.read                  2.x: a cached resource meets the gate too
    Server._handle_request                      1.x: a served request meets the gate
    otel_span, or FastMCP's seam_span           2.x: note the server's own span, for the gate to add to
      ServerRunner._compose_server_middleware   2.x: a served request meets the gate
        FastMCP.call_tool                       again, as FastMCP's middleware and aliases have left it

`client` and `server` work on plain JSON-RPC data; `v1` and `v2` fit them to each SDK.
"""

from importlib import import_module

from mawl.adapters import Adapter, Hook
from mawl.patching import Patcher


def install(patch: Patcher) -> None:
    generation = "v2" if hasattr(import_module("mcp"), "MCPError") else "v1"
    for part in ("transports", generation):
        import_module(f"{__name__}.{part}").install(patch)


ADAPTER = Adapter(
    (
        Hook("mcp", f"{__name__}:install", "mcp", oldest="1.9", below="2.5", exports=("ClientSession",)),
        Hook(
            "fastmcp.server.server",
            f"{__name__}.fast:install",
            "fastmcp",
            oldest="2.9",
            below="4.3",
            also_in="fastmcp-slim",
        ),
    )
)
