"""`mawl doctor`."""

from __future__ import annotations

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from mawl.cli.reporting import TextOrJson

_STYLES = {"ok": "green", "unused": "dim", "failed": "bold red"}


def doctor(
    workflow: Annotated[
        Path | None,
        typer.Argument(help="A workflow to check. Its functions are imported and its servers started."),
    ] = None,
    policy: Annotated[Path | None, typer.Option(envvar="MAWL_POLICY", help="A policy to check.")] = None,
    endpoint: Annotated[str | None, typer.Option(help="An OTLP base URL to try.")] = None,
    format: Annotated[TextOrJson, typer.Option(help="How to print the results.")] = TextOrJson.text,
) -> None:
    """Try the adapters, policy, store, endpoint and sandbox, and say how to mend what fails."""
    from mawl.doctor import examine
    from mawl.report.terminal import console_for, plain, show, table

    results = list(examine(policy, endpoint, workflow))
    if format is TextOrJson.json:
        print(json.dumps({"schema": 1, "checks": [asdict(result) for result in results]}, indent=2))
    else:
        grid = table("", "", "")
        for result in results:
            grid.add_row(
                plain(result.state, _STYLES[result.state]), plain(result.check), plain(result.detail)
            )
            if result.remedy:
                grid.add_row("", "", plain(f"→ {result.remedy}"))
        show(console_for(), grid)
    if any(result.state == "failed" for result in results):
        raise typer.Exit(1)
