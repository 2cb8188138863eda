"""A comparison, for a terminal or as Markdown."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import IO, TYPE_CHECKING, NamedTuple

from mawl.evaluation.comparison import Change, Comparison
from mawl.evaluation.words import plural, size
from mawl.report import markdown, phrases

if TYPE_CHECKING:
    from rich.console import Console

Spelling = Callable[[float], str]


def _count(value: float) -> str:
    return f"{value:,.2f}".rstrip("0").rstrip(".") if abs(value) < 10 else phrases.number(value)


def _share(value: float) -> str:
    return f"{value:.0%}"


_SPELLINGS: dict[str, Spelling] = {
    "context_bytes": size,
    "cost_usd": phrases.money,
    "seconds": phrases.duration,
}
_LABELS = {"context_bytes": "Context passed on", "cost_usd": "Cost", "seconds": "Time"}
_LESS_IS_BETTER = ("denials", "failures", "retries")


class _Line(NamedTuple):
    label: str
    change: Change
    spell: Spelling = _count
    better: int = 0  # the direction that is better, if one is

    def cells(self, intervals: bool) -> list[str]:
        change = self.change
        sides = ["-" if side is None else self.spell(side) for side in (change.before, change.after)]
        cells = [self.label, *sides, self._signed(change.change) if change.change else ""]
        if intervals:
            cells.append(" to ".join(map(self._signed, change.interval or ())) if change.change else "")
        return cells

    def _signed(self, value: float) -> str:
        return ("-" if value < 0 else "+") + self.spell(abs(value)) if value else "0"


def _sections(comparison: Comparison) -> Iterator[tuple[str, list[_Line]]]:
    share = _share if _are_sets(comparison) else lambda value: "yes" if value else "no"
    shared = plural(comparison.measured, "shared dimension")
    score = _Line(f"Score, on {shared}", comparison.score, phrases.number, 1)
    yield "", [score, _Line("Completed", comparison.completed, share, 1)]
    yield (
        "Dimensions",
        [_Line(phrases.title(n), c, phrases.number, 1) for n, c in comparison.dimensions.items()],
    )
    yield "Findings", [_Line(rule, change, share, -1) for rule, change in comparison.findings.items()]
    figures = [
        _Line(
            _LABELS.get(name, phrases.title(name)),
            change,
            _SPELLINGS.get(name, _count),
            -(name in _LESS_IS_BETTER),
        )
        for name, change in comparison.figures.items()
        if change.before is not None or change.after is not None
    ]
    yield "Work", figures
    for title, changes, spell in (
        ("Agents", comparison.agents, share),
        ("Delegations", comparison.edges, _count),
        ("Tool calls", comparison.tools, _count),
    ):
        yield (
            f"{title} that changed",
            [_Line(name, change, spell) for name, change in changes.items() if change.change],
        )


def _are_sets(comparison: Comparison) -> bool:
    return max(comparison.runs.values()) > 1


def _cells(line: _Line, comparison: Comparison) -> list[str]:
    cells = line.cells(_are_sets(comparison))
    if cells[1] in ("yes", "no"):
        cells[3] = "" if not line.change.change else "new" if cells[2] == "yes" else "gone"
    return cells


def _headers(comparison: Comparison) -> list[str]:
    return ["Before", "After", "Change", *(["95% interval"] if _are_sets(comparison) else [])]


def _sides(comparison: Comparison, before: str, after: str) -> str:
    counts = [plural(count, "run") for count in comparison.runs.values()]
    means = " Figures are means for one run." if _are_sets(comparison) else ""
    return f"Before: {before} ({counts[0]}). After: {after} ({counts[1]}).{means}"


def print_comparison(console: Console, comparison: Comparison, before: str, after: str) -> None:
    from rich.text import Text

    from mawl.report.terminal import plain, show, table

    console.print(plain(_sides(comparison, before, after)))
    console.print()
    headers = _headers(comparison)
    grid = table("", *headers, right=",".join(headers))
    for title, lines in _sections(comparison):
        if title and lines:
            grid.add_row("")
            grid.add_row(Text(title, "bold"))
        for line in lines:
            label, old, new, change, *interval = _cells(line, comparison)
            gain = line.better * (line.change.change or 0)
            tone = "dim" if not line.change.clear else "green" if gain > 0 else "red" if gain < 0 else ""
            name = plain(f"  {label}" if title else label, "" if title else "bold", 60)
            grid.add_row(name, old, new, Text(change, tone), *(Text(cell, "dim") for cell in interval))
    show(console, grid)
    console.print()
    console.print("Regressions" if comparison.regressions else "No regression", style="bold")
    for regression in comparison.regressions:
        console.print(plain(f"  {regression}", "red"))
    if caveat := _caveat(comparison):
        console.print(plain(f"  {caveat}", "yellow"))


def _caveat(comparison: Comparison) -> str | None:
    """A fault can be the very reason why a dimension is measured on one side alone."""
    names = [
        name.replace("_", " ")
        for name, change in comparison.dimensions.items()
        if (change.before is None) != (change.after is None)
    ]
    return f"Measured on one side only, and so left out of the score: {', '.join(names)}." if names else None


def write_comparison(out: IO[str], comparison: Comparison, before: str, after: str) -> None:
    lines = ["## mawl comparison", "", markdown.escape(_sides(comparison, before, after)), ""]
    lines += [f"- **Regression.** {markdown.escape(said)}" for said in comparison.regressions] or [
        "No regression."
    ]
    if caveat := _caveat(comparison):
        lines += ["", caveat]
    lines.append("")
    for title, rows in _sections(comparison):
        if rows:
            headers = [title, *(f"{header}:" for header in _headers(comparison))]
            lines += markdown.table(headers, (_cells(row, comparison) for row in rows))
    out.write("\n".join(lines))
