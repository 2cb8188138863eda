"""`mawl problems`."""

from __future__ import annotations

from typing import Annotated

import typer

from mawl.cli import flags, reporting
from mawl.cli.flags import FormatOption, shared
from mawl.cli.reporting import TextOrJson


@reporting.fewer_collections()
def problems(
    runs: Annotated[
        list[str] | None,
        typer.Argument(metavar="[RUN]...", help=f"{flags.RUN_HELP} The default is the whole local store."),
    ] = None,
    limit: Annotated[
        int, shared("--limit", "It counts the problems printed as text; JSON has them all.")
    ] = 20,
    policy: flags.ScoringPolicyOption = None,
    threshold: flags.ThresholdOption = None,
    ignore: flags.IgnoreOption = None,
    format: FormatOption = TextOrJson.text,
) -> None:
    """What goes wrong most? Group the faults of many runs, and rank them by the runs that have them."""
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
