"""Stored state, for the terminal."""

from __future__ import annotations

from typing import Any

from rich.console import Console

from mawl.report.terminal import plain, show, table


def print_records(console: Console, found: dict[str, Any]) -> None:
    for record in found["records"]:
        lasts = f"until {_minute(record['expires'])}" if record["expires"] else "until it is reset"
        console.print(plain(f"{record['key']}  {record['per']}, kept {lasts}", "bold"))
        grid = table("", "", "", "")
        for total in record["totals"]:
            since = f"since {_minute(total['since'])}" if total["since"] else "in all"
            grid.add_row(*map(plain, (total["of"], total["what"], total["total"], since)))
        for agent, route in record.get("handed_by", {}).items():
            grid.add_row(*map(plain, (agent, "handed control by", " > ".join(route))))
        for name in "tainted", "protected_texts", "failures":
            if value := record.get(name):
                grid.add_row("", plain(name.replace("_", " ")), plain("yes" if value is True else value))
        show(console, grid, indent=2)
    if not found["records"]:
        console.print(plain(f"{found['store']} has no such state."), soft_wrap=True)
    elif found.get("more"):
        console.print("There are more. Name a key, or raise --limit.")


def print_reset(console: Console, found: dict[str, Any]) -> None:
    print_records(console, found)
    console.print(plain(f"That has been cleared from {found['store']}."), soft_wrap=True)


def _minute(moment: str) -> str:
    return f"{moment[:16].replace('T', ' ')} UTC"
