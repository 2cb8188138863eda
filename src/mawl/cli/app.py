"""The table of commands."""

import typer

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)


@app.callback()
def mawl() -> None:
    """Trace, govern and score multi-agent apps."""
