"""A policy's coverage, for the terminal."""

from __future__ import annotations

from typing import Any

from rich.console import Console

from mawl.evaluation.words import plural
from mawl.report.terminal import plain, show, table


def print_coverage(console: Console, report: dict[str, Any]) -> None:
    if report["matched"]:
        grid = table("rule", "calls", "decided", right="calls,decided")
        for one in report["matched"]:
            grid.add_row(plain(one["rule"]), f"{one['calls']:,}", f"{one['decided']:,}")
        show(console, grid)
        console.line()
    for gap in report["gaps"]:
        near = f" Nearest: {', '.join(gap['nearest'])}." if gap["nearest"] else ""
        where = plain(f"{report['file']}:{gap['line']}: {gap['kind']} {gap['name']}: ", "bold")
        console.print(where + plain(gap["message"] + near), soft_wrap=True)
    for one in report["ungated"]:
        asked = f"{one['agent']}'s model asked for {one['tool']} {plural(one['calls'], 'time')}"
        console.print(
            plain(f"{asked}, and no call of it passed a hook. First in {one['run'][:8]}."), soft_wrap=True
        )
    for problem in report["problems"]:
        console.print(plain(problem, "yellow"), soft_wrap=True)
    gaps, unhooked = len(report["gaps"]), sum(one["calls"] for one in report["ungated"])
    found = f"{plural(gaps, 'gap')} in the policy, and {plural(unhooked, 'call')} that passed no hook"
    console.print(f"{plural(report['runs'], 'run')}: {found}.")
