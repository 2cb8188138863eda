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
    html = "html"
    markdown = "markdown"


_BY_SUFFIX = {".json": Format.json, ".html": Format.html, ".htm": Format.html, ".md": Format.markdown}


@reporting.fewer_collections()
def compare(
    before: Annotated[str, typer.Argument(metavar="A", help=f"The baseline. {reporting.RUN_HELP}")],
    after: Annotated[str, typer.Argument(metavar="B", help="What to set against it.")],
    fail_on_regression: Annotated[
        bool,
        typer.Option(
            "--fail-on-regression",
            help="Exit 1 if B is worse, looks worse in too few runs, or a side is not whole.",
        ),
    ] = False,
    tolerance: Annotated[
        float, typer.Option(min=0, metavar="POINTS", help="How far the score may fall.")
    ] = 2.0,
    policy: reporting.PolicyOption = None,
    threshold: reporting.ThresholdOption = None,
    ignore: reporting.IgnoreOption = None,
    format: Annotated[
        Format | None,
        typer.Option(case_sensitive=False, help="Text, unless --output's suffix names another."),
    ] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Write the result to this file.")
    ] = None,
) -> None:
    """Show what changed between two runs, or two sets of runs."""
    from mawl.evaluation import compare as compare_results
    from mawl.evaluation.evaluator import Evaluation, open_sources
    from mawl.report.phrases import clean

    if math.isnan(tolerance):
        raise MawlError("--tolerance takes a number of points")
    reporting.refuse_to_overwrite(output, [before, after, *([policy] if policy else [])])
    evaluator = reporting.evaluator_for(policy, threshold, ignore)
    progress = reporting.Progress()
    sides = [open_sources([side], progress) for side in (before, after)]
    old, new = (Evaluation(evaluator, sources, done=progress.clear).report() for sources in sides)
    format = format or _BY_SUFFIX.get(output.suffix.lower() if output else "", Format.text)
    comparison = compare_results(old, new, tolerance=tolerance)
    with reporting.writing(output) as out:
        if format is Format.json:
            from mawl.report.data import encode

            print(encode(comparison), file=out)
        elif format is Format.html:
            from mawl.report.html.comparison import write_comparison_page

            write_comparison_page(out, comparison, before, after)
        elif format is Format.markdown:
            from mawl.report.comparison import write_comparison

            write_comparison(out, comparison, before, after)
        else:
            from mawl.report.comparison import print_comparison
            from mawl.report.terminal import console_for

            print_comparison(console_for(out), comparison, before, after)
    for side in (old, new):
        reporting.warn_of(side.summary)
    if fail_on_regression and not comparison.passed:
        reasons = clean(" ".join(comparison.regressions or comparison.doubts))
        print(f"mawl: {comparison.verdict.replace('_', ' ')}. {reasons}", file=sys.stderr)
        raise typer.Exit(1)
