"""The MCP SDK, 1.x and 2.x, as client and as server, and FastMCP on top of it.

    stdio_client, streamable_http_client, ...   note which address each pair of streams leads to
    send_request                                to 2.3: a client's request meets the gate
    ClientSession._run_middleware               from 2.4: the same, after middleware has changed it
    ClientSession.list_tools (1.x),
      ._absorb_tool_listing (2.x)               note the definitions that the app has seen, cached or not
    ClientSession._received_notification (1.x),
      ._intercept_notification (2.x)            forget definitions when the list has changed
    ClientSession.__aexit__                     end the calls whose tasks were never seen to end
    Client.read_resource
      ClientResponseCache.read                  2.x: a cached resource meets the gate too
    Server._handle_request                      1.x: a served request meets the gate
    otel_span, or FastMCP 4's seam_span         2.x: note the server's own span, for the gate to add to
      ServerRunner._compose_server_middleware   2.x: a served request meets the gate
        FastMCP._apply_middleware (2.9 to 2.14),
          .call_tool (from 3)                   again, as FastMCP's middleware and aliases have left it

A server's handlers are bound to the instance when it is built, so no public method sees a served request.
`client` and `server` work on plain JSON-RPC data; `v1` and `v2` fit them to each SDK.
"""

from importlib import import_module

from mawl.adapters import Adapter, Hook, Probe
from mawl.patching import Patcher


def install(patch: Patcher) -> None:
    # By its error class and not its version, which a frozen app does not know.
    generation = "v2" if patch.first("mcp:MCPError", "mcp:McpError") == "mcp:MCPError" else "v1"
    for part in ("transports", generation):
        import_module(f"{__name__}.{part}").install(patch)


ADAPTER = Adapter(
    (
        Hook("mcp", f"{__name__}:install", "mcp", oldest="1.6", below="2.5", exports=("ClientSession",)),
        Hook(
            "fastmcp.server.server",
            f"{__name__}.fast:install",
            "fastmcp",
            oldest="2.0",
            below="4.3",
            also_in="fastmcp-slim",
        ),
    ),
    Probe(f"{__name__}.probe:attempt"),
)
