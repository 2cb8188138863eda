"""A real, uninstrumented MCP server on Streamable HTTP, in a process of its own. Runs on mcp 1.x and 2.x."""

import socket
import subprocess
import sys
from pathlib import Path


class ShippingServer:
    def __init__(self, folder):
        self._log = folder / "asked"

    def __enter__(self):
        # The child inherits a socket that already listens, so nobody waits for it or races for a port.
        with socket.create_server(("127.0.0.1", 0)) as listener:
            self.url = f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
            command = [sys.executable, "-P", __file__, str(listener.fileno()), self._log]
            self._process = subprocess.Popen(command, pass_fds=[listener.fileno()], stdout=subprocess.PIPE)
        assert self._process.stdout.readline(), "the MCP server did not start"
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.communicate()

    def forget(self):
        self._log.write_text("")

    @property
    def asked(self):
        """The order of each call that reached the tool."""
        return self._log.read_text().split()


def main(descriptor, log):
    import uvicorn

    try:
        from mcp.server.mcpserver import MCPServer
    except ImportError:
        from mcp.server.fastmcp import FastMCP as MCPServer

    server = MCPServer("shipping", log_level="ERROR")

    @server.tool()
    def shipping_status(order_id: str) -> str:
        """Ask the carrier where a parcel is."""
        with Path(log).open("a") as file:
            print(order_id, file=file)
        return f"{order_id} was lost in transit"

    @server.tool()
    def list_parcels():
        """List the parcels. With no annotation, each item is sent as a text of its own."""
        return [{"order_id": "ORD-1", "note": "ORD-3"}, {"order_id": "ORD-2", "note": ""}]

    config = uvicorn.Config(server.streamable_http_app(), log_level="error")
    print("ready", flush=True)
    uvicorn.Server(config).run([socket.socket(fileno=int(descriptor))])


if __name__ == "__main__":
    main(*sys.argv[1:])
