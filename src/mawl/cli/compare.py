"""`mawl compare`."""

from __future__ import annotations

import math
import sys
from enum import StrEnum
from typing import Annotated

import typer

from mawl.cli import flags, reporting
from mawl.errors import MawlError


class Format(StrEnum):
    text = "text"
    json = "json"
    html = "html"
    markdown = "markdown"


@reporting.fewer_collections()
def compare(
    before: Annotated[str, typer.Argument(metavar="A", help=f"The baseline. {flags.RUN_HELP}")],
    after: Annotated[str, typer.Argument(metavar="B", help="What to set against it.")],
    fail_on_regression: Annotated[
        bool,
        typer.Option(
            "--fail-on-regression",
            help="Exit with 1 if B is worse, looks worse in too few runs, or a side is not whole.",
        ),
    ] = False,
    tolerance: Annotated[
        float, typer.Option(min=0, metavar="POINTS", help="How far the score may fall.")
    ] = 2.0,
    policy: flags.ScoringPolicyOption = None,
    threshold: flags.ThresholdOption = None,
    ignore: flags.IgnoreOption = None,
    format: Annotated[Format | None, flags.shared("--format")] = None,
    output: flags.OutputOption = None,
) -> None:
    """Show what changed between two runs, or two sets of runs.

    B is a regression if its score falls by more than the tolerance, an error or critical rule fires in a
    larger share of its runs, a smaller share completes, or no dimension is measured on both sides.

    The verdict is `cannot_tell`, which fails, if a side is damaged or incomplete, or if B looks worse in too
    few runs to be sure: its score fell by over the tolerance, or a share got worse and its interval reaches
    past 5 points. It is `cannot_tell`, and passes, if B looks no worse but the scores differ and the interval
    leaves room for such a fall.
    """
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
    format = flags.format_for(format, output, Format.text)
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
