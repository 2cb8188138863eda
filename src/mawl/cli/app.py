"""The table of commands."""

import typer

from mawl.cli import evaluate, runs

from mawl.cli import export, run

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)


@app.callback()
def mawl() -> None:
    """Trace, govern and score multi-agent apps."""


app.command(context_settings=run.PASS_THROUGH)(run.run)
app.command()(export.export)


app.command()(evaluate.evaluate)
app.command()(runs.runs)
app.add_typer(runs.trace, name="trace")
app.command()(runs.graph)
