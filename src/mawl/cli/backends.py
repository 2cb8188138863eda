"""The options that name traces in Jaeger or Tempo."""

from __future__ import annotations

from typing import Annotated, Any

import typer

from mawl.cli.flags import shared

_PANEL = "Jaeger and Tempo"


def _option(metavar: str, help: str) -> Any:
    return typer.Option(metavar=metavar, help=help, rich_help_panel=_PANEL)


JaegerOption = Annotated[str | None, _option("URL", "Read from this Jaeger. Each RUN is then a trace id.")]
TempoOption = Annotated[str | None, _option("URL", "Read from this Tempo. Each RUN is then a trace id.")]
ServiceOption = Annotated[
    str | None, shared("--service", "All its traces are read, in place of ids.", rich_help_panel=_PANEL)
]
SinceOption = Annotated[
    str | None,
    shared(
        "--since",
        "The default is an hour before --until, or 30 days for a conversation.",
        rich_help_panel=_PANEL,
    ),
]
UntilOption = Annotated[str | None, shared("--until", rich_help_panel=_PANEL)]
HeaderOption = Annotated[
    list[str] | None,
    _option("'NAME: VALUE'", "Send this header, as well as the lines of MAWL_BACKEND_HEADERS. Repeatable."),
]
PageSizeOption = Annotated[int | None, _option("N", "How many traces one search asks for.")]
