"""`mawl doctor`."""

from __future__ import annotations

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from mawl.cli import flags
from mawl.cli.flags import FormatOption, shared
from mawl.cli.reporting import TextOrJson

_STYLES = {"ok": "green", "unused": "dim", "failed": "bold red"}


def doctor(
    workflow: Annotated[
        Path | None,
        typer.Argument(help="A workflow to check. Its functions are imported and its servers started."),
    ] = None,
    policy: Annotated[
        Path | None, shared("--policy", "It is loaded and checked.", envvar="MAWL_POLICY")
    ] = None,
    endpoint: flags.EndpointOption = None,
    format: FormatOption = TextOrJson.text,
) -> None:
    """Check your set-up, and say how to mend what fails.

    It tries the adapters, policy, store, endpoint and sandbox, and exits with 1 if any of them fails.
    """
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
