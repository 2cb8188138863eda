"""Recurring problems, for a terminal."""

from __future__ import annotations

from rich.console import Console
from rich.text import Text

from mawl.evaluation.completeness import flaws
from mawl.evaluation.problems import Problem
from mawl.evaluation.results import Summary
from mawl.evaluation.words import plural
from mawl.report import phrases
from mawl.report.terminal import STYLES, plain, print_flaws, show, table


def print_problems(console: Console, problems: list[Problem], summary: Summary, limit: int) -> None:
    """The first `limit` problems, or all of them for 0."""
    shown = problems[: limit or None]
    grid = table("Runs", "Share", "Severity", "Problem", right="Runs,Share")
    grid.columns[2].no_wrap = True
    advised = set()
    for problem in shown:
        where = " → ".join(filter(None, dict.fromkeys([problem.agent, problem.subject])))
        grid.add_row(
            f"{problem.runs:,}",
            f"{problem.runs / summary.runs:.0%}" if 100 * problem.runs >= summary.runs else "<1%",
            Text(problem.severity, STYLES[problem.severity]),
            Text.assemble(plain(problem.rule, "bold"), plain(f"  {where}", most=160)),
        )
        examples = " ".join(run_id[:12] for run_id in problem.examples[:3])
        notes = [f"Newest: {examples}, at {phrases.moment(problem.last_unix_nano)} UTC"]
        notes += [] if problem.rule in advised else [f"→ {problem.advice}"]
        advised.add(problem.rule)
        grid.add_row("", "", "", plain(problem.message))
        for note in notes:
            grid.add_row("", "", "", plain(note, "dim"))
    if shown:
        show(console, grid)
        console.print()
    more = f" The first {limit} are shown: add --limit 0 for all." if len(shown) < len(problems) else ""
    console.print(f"{plural(len(problems), 'problem') if problems else 'No problems'} found.{more}")
    console.print(phrases.overall(summary), style="dim")
    print_flaws(console, flaws(summary))
