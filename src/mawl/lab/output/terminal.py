"""A lab's plan and results in the terminal."""

from __future__ import annotations

import re
from collections import Counter
from pathlib import Path

from rich.console import Console
from rich.text import Text

from mawl.evaluation.words import plural
from mawl.lab.captured import LEFT_OUT
from mawl.lab.output import formatting
from mawl.lab.results import PAGE, SCRIPTED, Cell, DryRun, Metric, Note, Results
from mawl.report.terminal import plain, show, table

_STYLES = {"better": "green", "worse": "red", "higher": "cyan", "lower": "cyan", "": "dim"}


def print_plan(console: Console, plan: DryRun) -> None:
    grid = table("Cell", "Overlays", "Items", "Repeats", "Runs", "Cached", right="Items,Repeats,Runs,Cached")
    for cell in plan.cells:
        counts = (f"{count:,}" for count in (cell.items, cell.repetitions, cell.runs, cell.cached))
        grid.add_row(plain(cell.cell), plain(", ".join(cell.overlays) or "-", "dim"), *counts)
    show(console, grid)
    console.print(plain(f"{plan.name}: {plural(plan.runs, 'run')}, {plan.to_run:,} to make.", "bold"))
    for why, count in plan.stale.items():
        console.print(plain(f"{plural(count, 'run')} to make again: {why}."))
    for problem in plan.problems:
        console.print(plain(problem, "yellow"))


def print_results(console: Console, results: Results, output: Path, *, content: bool) -> None:
    counts = f": {plural(results.runs, 'run')}, {results.failed:,} failed"
    differs = results.ran + results.cached != results.runs
    how = ", counting equal runs once and those of the analysis too" if differs else ""
    sources = f" ({results.ran:,} made, {results.cached:,} from the cache{how})"
    console.print(Text.assemble(plain(results.name, "bold"), counts, sources))
    if results.scripted:
        console.print(plain(SCRIPTED, "yellow"))
    for study in results.studies:
        cells = [cell for cell in results.cells if cell.study == study.name]
        if study.name:
            console.print(Text("\n"), plain(study.name, "bold underline"), sep="")
        for metric in formatting.shown(results, study):
            grid = table("", "Mean", "95%", "Items", "Change", "95%", "", right="Mean,Items,Change")
            grid.columns[0].header = plain(metric.title, "bold not dim")
            for cell in cells:
                grid.add_row(*_row(cell, metric))
            console.print()
            show(console, grid)
    console.print()
    failed = (trial.failure for cell in results.cells for trial in cell.trials if trial.failure)
    failures = Counter(re.sub(r"\b[0-9a-f]{16,}\b", "…", failure) for failure in failed)  # ids differ in each
    for failure, count in failures.most_common(3):
        console.print(plain(f"{plural(count, 'run')} failed: {failure}", "red"), soft_wrap=True)
    if failures:
        console.print(plain("Failed runs are kept like any other; --retry-failed makes them again.", "dim"))
    if failures and not content:
        console.print(plain("`mawl lab show --content` prints their error messages.", "dim"))
    for exhibit in results.exhibits:
        if isinstance(exhibit, Note) and exhibit.text.endswith(LEFT_OUT):
            console.print(plain(exhibit.text, "dim"), soft_wrap=True)
    for problem in results.problems:
        console.print(plain(problem, "yellow"), soft_wrap=True)
    page = output / PAGE
    console.print(
        plain(
            f"Figures and tables: {page.relative_to(Path.cwd()) if page.is_relative_to(Path.cwd()) else page}"
        ),
        soft_wrap=True,
    )


def _row(cell: Cell, metric: Metric) -> list[Text]:
    estimate, difference = cell.estimates[metric.name], cell.differences.get(metric.name)
    name = "/".join(filter(None, (cell.group, cell.scenario))) + (" (!)" if cell.problems else "")
    row = [
        plain(name),
        plain(formatting.amount(estimate.mean, metric)),
        plain(formatting.interval(estimate, metric), "dim"),
        plain(estimate.items, "dim"),
    ]
    if difference is None or difference.mean is None:
        return row
    if difference.mean == 0 and difference.low is None:
        return [*row, plain("none", "dim")]
    verdict = formatting.verdict(difference, metric)
    said = ", ".join(filter(None, (formatting.p_value(difference.p_holm), verdict)))
    change = plain(formatting.amount(difference.mean, metric, signed=True))
    return [
        *row,
        change,
        plain(formatting.interval(difference, metric), "dim"),
        plain(said, _STYLES[verdict]),
    ]
