"""`mawl mcp`."""

import typer

app = typer.Typer(no_args_is_help=True, help="Gate MCP servers for clients in any language.")
