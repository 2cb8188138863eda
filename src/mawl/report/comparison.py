"""A comparison, for a terminal or as Markdown."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import IO, TYPE_CHECKING, NamedTuple

from mawl.evaluation.comparison import Change, Comparison
from mawl.evaluation.prompts import PromptChange, PromptVersion
from mawl.evaluation.words import plural, size
from mawl.report import markdown, phrases

if TYPE_CHECKING:
    from rich.console import Console

Spelling = Callable[[float], str]

ROWS = 100  # in one section
VERDICTS = {"no_regression": "No regression", "regression": "Regressions", "cannot_tell": "Cannot tell"}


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
_EDITIONS = 4


class Line(NamedTuple):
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


def sections_of(comparison: Comparison) -> Iterator[tuple[str, list[Line]]]:
    share = _share if _are_sets(comparison) else lambda value: "yes" if value else "no"
    shared = plural(comparison.measured, "shared dimension")
    score = Line(f"Score, on {shared}", comparison.score, phrases.number, 1)
    yield "", [score, Line("Completed", comparison.completed, share, 1)]
    yield (
        "Dimensions",
        [Line(phrases.title(n), c, phrases.number, 1) for n, c in comparison.dimensions.items()],
    )
    yield "Findings", [Line(rule, change, share, -1) for rule, change in comparison.findings.items()]
    figures = [
        Line(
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
        changed = [Line(name, change, spell) for name, change in changes.items() if change.change]
        yield f"{title} that changed", sorted(changed, key=lambda line: -abs(line.change.change or 0))
    for agent, reprompted in comparison.prompts.items():
        yield (
            f"{agent}, whose prompt changed",
            [
                Line(phrases.title(name), change, better=-(name == "findings"))
                for name, change in reprompted.figures.items()
                if change.before or change.after
            ],
        )


def prompt_changes_of(comparison: Comparison) -> list[str]:
    return [
        f"{agent}: {_prompt_change(change)}"
        for agent, reprompted in comparison.prompts.items()
        for change in reprompted.changes
    ]


def _prompt_change(change: PromptChange) -> str:
    before, after = (_editions(side, change.kind == "content") for side in (change.before, change.after))
    if change.kind == "added":
        return f"{change.name} {after} is new"
    if change.kind == "removed":
        return f"{change.name} {before} is gone"
    warning = ": other content under the same version" if change.kind == "content" else ""
    return f"{change.name} {before} → {after}{warning}"


def _editions(editions: list[PromptVersion], hashes: bool) -> str:
    hashes = hashes or len({edition.version for edition in editions}) < len(editions)
    said = [
        (edition.version or "(no version)")
        + (f" {phrases.short_hash(edition.hash)}" if hashes and edition.hash else "")
        + (f" in {plural(edition.runs, 'run')}" if len(editions) > 1 else "")
        for edition in editions[:_EDITIONS]
    ]
    return ", ".join(said) + (f" and {len(editions) - _EDITIONS} more" if len(editions) > _EDITIONS else "")


def _are_sets(comparison: Comparison) -> bool:
    return max(comparison.runs.values()) > 1


def cells_of(line: Line, comparison: Comparison) -> list[str]:
    cells = line.cells(_are_sets(comparison))
    if cells[1] in ("yes", "no"):
        cells[3] = "" if not line.change.change else "new" if cells[2] == "yes" else "gone"
    return cells


def headers_of(comparison: Comparison) -> list[str]:
    return ["Before", "After", "Change", *(["95% interval"] if _are_sets(comparison) else [])]


def sides_of(comparison: Comparison, before: str, after: str) -> str:
    counts = [plural(count, "run") for count in comparison.runs.values()]
    means = " Figures are means for one run." if _are_sets(comparison) else ""
    scripted = f" {phrases.SCRIPTED}" if any(comparison.scripted_runs.values()) else ""
    return f"Before: {before} ({counts[0]}). After: {after} ({counts[1]}).{means}{scripted}"


def print_comparison(console: Console, comparison: Comparison, before: str, after: str) -> None:
    from rich.text import Text

    from mawl.report.terminal import plain, show, table

    console.print(plain(sides_of(comparison, before, after)))
    console.print()
    if changed := prompt_changes_of(comparison):
        console.print("Prompts that changed", style="bold")
        for said in changed:
            console.print(plain(f"  {said}"))
        console.print()
    headers = headers_of(comparison)
    grid = table("", *headers, right=",".join(headers))
    for title, lines in sections_of(comparison):
        if title and lines:
            grid.add_row("")
            grid.add_row(plain(title, "bold", 80))
        for line in lines[:ROWS]:
            label, old, new, change, *interval = cells_of(line, comparison)
            gain = line.better * (line.change.change or 0)
            tone = "dim" if not line.change.clear else "green" if gain > 0 else "red" if gain < 0 else ""
            name = plain(f"  {label}" if title else label, "" if title else "bold", 60)
            grid.add_row(name, old, new, Text(change, tone), *(Text(cell, "dim") for cell in interval))
        if lines[ROWS:]:
            grid.add_row(Text(f"  … {len(lines) - ROWS:,} more: see --format json", "dim"))
    show(console, grid)
    console.print()
    console.print(VERDICTS[comparison.verdict], style="bold")
    for regression in comparison.regressions:
        console.print(plain(f"  {regression}", "red"))
    for doubt in comparison.doubts:
        console.print(plain(f"  {doubt}", "yellow"), soft_wrap=True)
    if caveat := caveat_of(comparison):
        console.print(plain(f"  {caveat}", "yellow"))


def caveat_of(comparison: Comparison) -> str | None:
    """A fault can be the very reason why a dimension is measured on one side alone."""
    names = [
        name.replace("_", " ")
        for name, change in comparison.dimensions.items()
        if (change.before is None) != (change.after is None)
    ]
    return f"Measured on one side only, and so left out of the score: {', '.join(names)}." if names else None


def write_comparison(out: IO[str], comparison: Comparison, before: str, after: str) -> None:
    lines = ["## mawl comparison", "", markdown.escape(sides_of(comparison, before, after)), ""]
    lines += [f"- **Regression.** {markdown.escape(said)}" for said in comparison.regressions]
    lines += [f"- **Cannot tell.** {markdown.escape(said)}" for said in comparison.doubts]
    lines += ["No regression."] if comparison.verdict == "no_regression" else []
    if caveat := caveat_of(comparison):
        lines += ["", caveat]
    if changed := prompt_changes_of(comparison):
        lines += ["", "Prompts that changed:", "", *(f"- {markdown.escape(said)}" for said in changed)]
    lines.append("")
    for title, rows in sections_of(comparison):
        if rows:
            headers = [title, *(f"{header}:" for header in headers_of(comparison))]
            lines += markdown.table(headers, (cells_of(row, comparison) for row in rows[:ROWS]))
            lines += [f"And {len(rows) - ROWS:,} more.", ""] if rows[ROWS:] else []
    out.write("\n".join(lines))
