"""`mawl problems`."""

import typer

app = typer.Typer()
