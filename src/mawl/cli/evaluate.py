"""`mawl evaluate`."""

from __future__ import annotations

import math
import sys
from enum import StrEnum
from pathlib import Path
from typing import IO, TYPE_CHECKING, Annotated

import typer

from mawl.cli import reporting
from mawl.errors import MawlError

if TYPE_CHECKING:
    from mawl.evaluation.evaluator import Evaluation
    from mawl.evaluation.requirements import Requirements


class Format(StrEnum):
    text = "text"
    json = "json"
    html = "html"
    junit = "junit"
    markdown = "markdown"


class Severity(StrEnum):
    info = "info"
    warning = "warning"
    error = "error"
    critical = "critical"


_BY_SUFFIX = {".json": Format.json, ".html": Format.html, ".xml": Format.junit, ".md": Format.markdown}


def evaluate(
    runs: Annotated[list[str] | None, typer.Argument(metavar="RUN...", help=reporting.RUN_HELP)] = None,
    from_otlp: Annotated[
        list[str] | None, typer.Option(metavar="FILE...", help="Trace files, folders or globs.")
    ] = None,
    only: reporting.OnlyOption = None,
    policy: reporting.PolicyOption = None,
    fail_under: Annotated[
        float | None,
        typer.Option(min=0, max=100, metavar="N", help="Exit 1 if a run scores less, or has no score."),
    ] = None,
    fail_on: Annotated[
        Severity | None, typer.Option(case_sensitive=False, help="Exit 1 on a finding this severe, or worse.")
    ] = None,
    format: Annotated[
        Format | None,
        typer.Option(case_sensitive=False, help="Text, unless --output's suffix names another."),
    ] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Write the report to this file.")
    ] = None,
    threshold: reporting.ThresholdOption = None,
    ignore: reporting.IgnoreOption = None,
    expect_agent: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="The agents that should run; any other should not."),
    ] = None,
) -> None:
    """Score runs, and say what went wrong in them."""
    from mawl.evaluation.evaluator import Evaluation, open_sources
    from mawl.evaluation.requirements import Requirements
    from mawl.traces import Reader

    names = [*(from_otlp or ()), *(runs or ())]
    if not names:
        raise MawlError(
            "name what to evaluate: `mawl evaluate last`, or `mawl evaluate --from-otlp traces.json`"
        )
    if fail_under is not None and math.isnan(fail_under):
        raise MawlError("--fail-under takes a number from 0 to 100")
    reporting.refuse_to_overwrite(output, [*names, *([policy] if policy else [])])
    progress = reporting.Progress()
    evaluator = reporting.evaluator_for(
        policy, threshold, ignore, expected_agents=reporting.split(expect_agent)
    )
    sources = [Reader(names, progress=progress)] if from_otlp else open_sources(names, progress)
    requirements = Requirements(fail_under, fail_on.value if fail_on else None)
    evaluation = Evaluation(evaluator, sources, only=only, done=progress.clear)
    evaluation.observers.append(requirements.check)
    with reporting.writing(output) as out:
        _write(
            out,
            format or _BY_SUFFIX.get(output.suffix.lower() if output else "", Format.text),
            evaluation,
            requirements,
        )
    reporting.warn(evaluation.summary.problems)
    if output is not None:
        print(f"mawl: wrote {output}", file=sys.stderr)
    if requirements.verdict:
        print(f"mawl: {requirements.verdict}", file=sys.stderr)
        raise typer.Exit(1)


def _write(out: IO[str], format: Format, evaluation: Evaluation, requirements: Requirements) -> None:
    if format is Format.json:
        from mawl.report.data import write_report

        write_report(out, evaluation)
    elif format is Format.html:
        from mawl.report.html import write_page

        write_page(out, evaluation)
    elif format is Format.junit:
        from mawl.report.junit import write_junit

        write_junit(out, evaluation, requirements)
    elif format is Format.markdown:
        from mawl.report.markdown import write_markdown

        write_markdown(out, evaluation)
    else:
        from mawl.report.terminal import console_for
        from mawl.report.text import print_report

        print_report(console_for(out), evaluation)
