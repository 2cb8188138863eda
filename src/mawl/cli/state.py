"""`mawl state`."""

from typing import Annotated

import typer

app = typer.Typer(no_args_is_help=True, help="Read and clear what policies have stored.")
StateUrl = Annotated[
    str | None, typer.Option(help="The state store. Default: MAWL_STATE_URL, or else the local store's.")
]
