"""`mawl compare`."""

from __future__ import annotations

import math
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from mawl.cli import reporting
from mawl.errors import MawlError


class Format(StrEnum):
    text = "text"
    json = "json"
    markdown = "markdown"


def compare(
    before: Annotated[str, typer.Argument(metavar="A", help=f"The baseline. {reporting.RUN_HELP}")],
    after: Annotated[str, typer.Argument(metavar="B", help="What to set against it.")],
    fail_on_regression: Annotated[
        bool, typer.Option("--fail-on-regression", help="Exit 1 if B is worse.")
    ] = False,
    tolerance: Annotated[
        float, typer.Option(min=0, metavar="POINTS", help="How far the score may fall.")
    ] = 2.0,
    policy: reporting.PolicyOption = None,
    threshold: reporting.ThresholdOption = None,
    ignore: reporting.IgnoreOption = None,
    format: Annotated[
        Format, typer.Option(case_sensitive=False, help="How to print the result.")
    ] = Format.text,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Write the result to this file.")
    ] = None,
) -> None:
    """Show what changed between two runs, or two sets of runs."""
    from mawl.evaluation import compare as compare_results
    from mawl.report.phrases import clean
    from mawl.traces import resolve

    if math.isnan(tolerance):
        raise MawlError("--tolerance takes a number of points")
    reporting.refuse_to_overwrite(output, [before, after, *([policy] if policy else [])])
    evaluator = reporting.evaluator_for(policy, threshold, ignore)
    progress = reporting.Progress()
    readers = [resolve(side, progress=progress) for side in (before, after)]
    old, new = (list(map(evaluator, progress.over(reader))) for reader in readers)
    comparison = compare_results(old, new, tolerance=tolerance)
    with reporting.writing(output) as out:
        if format is Format.json:
            from mawl.report.data import encode

            print(encode(comparison), file=out)
        elif format is Format.markdown:
            from mawl.report.comparison import write_comparison

            write_comparison(out, comparison, before, after)
        else:
            from mawl.report.comparison import print_comparison
            from mawl.report.terminal import console_for

            print_comparison(console_for(out), comparison, before, after)
    reporting.warn(problem for reader in readers for problem in reader.problems)
    if fail_on_regression and comparison.regressions:
        print(f"mawl: regression. {clean(' '.join(comparison.regressions))}", file=sys.stderr)
        raise typer.Exit(1)
