"""The demo's MCP server: a small library of reports on an invented outage. Runs on mcp 1.x and 2.x."""

from importlib import import_module
from importlib.util import find_spec

REPORTS = {
    "incident-212": "Checkout failed for 38 minutes on 3 March, after a cache node ran out of memory.",
    "metrics-march": "Errors rose from 0.2% to 31% at 14:02 and fell back at 14:40, with a new node.",
}


def search_reports(query: str) -> str:
    """List the reports that mention any word of the query."""
    words = query.lower().split()
    return ", ".join(name for name, text in REPORTS.items() if any(word in text.lower() for word in words))


def read_report(name: str) -> str:
    """Read one report."""
    if name not in REPORTS:
        raise LookupError(f"there is no report named {name}")
    return REPORTS[name]


if __name__ == "__main__":
    home, name = ("mcpserver", "MCPServer") if find_spec("mcp.server.mcpserver") else ("fastmcp", "FastMCP")
    server = getattr(import_module(f"mcp.server.{home}"), name)("library", log_level="CRITICAL")
    server.tool()(search_reports)
    server.tool()(read_report)
    server.run()
