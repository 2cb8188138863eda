"""`mawl problems`."""

from __future__ import annotations

from typing import Annotated

import typer

from mawl.cli import reporting
from mawl.cli.reporting import FormatOption, TextOrJson

app = typer.Typer()


@app.command()
@reporting.fewer_collections()
def problems(
    runs: Annotated[
        list[str] | None,
        typer.Argument(metavar="[RUN]...", help=f"{reporting.RUN_HELP} The whole local store if none."),
    ] = None,
    limit: Annotated[
        int, typer.Option("--limit", "-n", min=0, help="How many to print as text; 0 is all.")
    ] = 20,
    policy: reporting.PolicyOption = None,
    threshold: reporting.ThresholdOption = None,
    ignore: reporting.IgnoreOption = None,
    format: FormatOption = TextOrJson.text,
) -> None:
    """Group the faults of many runs, and list those that recur in the most runs first."""
    from mawl.evaluation.evaluator import Evaluation, open_sources
    from mawl.evaluation.problems import problems_in
    from mawl.evaluation.results import SCHEMA, SCORING
    from mawl.traces import read_store

    evaluator = reporting.evaluator_for(policy, threshold, ignore)
    progress = reporting.Progress()
    sources = open_sources(runs or [read_store(progress=progress)], progress)
    evaluation = Evaluation(evaluator, sources, done=progress.clear)
    found = problems_in(result for _, result in evaluation)
    with reporting.writing(None) as out:
        if format is TextOrJson.json:
            from mawl.report.data import encode

            report = {"schema": SCHEMA, "scoring": SCORING, "problems": found, "summary": evaluation.summary}
            print(encode(report), file=out)
        else:
            from mawl.report.problems import print_problems
            from mawl.report.terminal import console_for

            print_problems(console_for(out), found, evaluation.summary, limit)
    reporting.warn_of(evaluation.summary)
