"""What the terminal views share."""

from __future__ import annotations

from typing import IO

from rich.console import Console
from rich.table import Table
from rich.text import Text

from mawl.report.phrases import NOT_WHOLE, band, clean, number

STYLES = {
    "good": "green",
    "fair": "yellow",
    "poor": "red",
    "none": "dim",
    "critical": "bold magenta",
    "error": "bold red",
    "warning": "yellow",
    "info": "cyan",
    "bad": "red",
    "warn": "yellow",
    "plain": "dim",
}
_WIDTH = 110


def console_for(out: IO[str] | None = None) -> Console:
    """A console that shows text as it is: nothing in a trace is markup."""
    console = Console(file=out, markup=False, emoji=False, highlight=False)
    console.width = min(console.width, _WIDTH + 10) if console.is_terminal else _WIDTH
    return console


def score_text(score: float | None, absent: str = "-") -> Text:
    return Text(absent if score is None else number(score), STYLES[band(score)])


def table(*headers: str, right: str = "") -> Table:
    """A table without rules. Headers whose names are in `right`, split by commas, align to the right."""
    made = Table(box=None, pad_edge=False, header_style="dim", show_header=any(headers))
    for header in headers:
        aligned = bool(header) and header in right.split(",")
        made.add_column(header, justify="right" if aligned else "left", overflow="fold", no_wrap=aligned)
    return made


def show(console: Console, grid: Table, indent: int = 0) -> None:
    """Print a table without the padding that would trail each line."""
    for line in console.render_lines(grid, console.options.update_width(console.width - indent), pad=False):
        text = Text.assemble(" " * indent, *((part.text, part.style or "") for part in line))
        text.rstrip()
        console.print(text, soft_wrap=True)


def print_flaws(console: Console, flaws: list[str]) -> None:
    if flaws:
        console.print(f"{NOT_WHOLE}:", style="bold red")
    for flaw in flaws:
        console.print(plain(f"  {flaw}"), soft_wrap=True)


def plain(value: object, style: str = "", most: int = 2000) -> Text:
    return Text(clean(value, most), style)
