"""`mawl demo`."""

from __future__ import annotations

import shlex
import sys
from pathlib import Path
from typing import Annotated

import typer

from mawl.cli import flags
from mawl.cli.flags import FormatOption
from mawl.cli.reporting import TextOrJson


def demo(
    out: flags.OutOption = None,
    injected_out: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Keep the spans of the injected payment, in this file."),
    ] = None,
    format: FormatOption = TextOrJson.text,
) -> None:
    """See what mawl does, offline and with no API key.

    A scripted team runs well and badly, both runs are scored, and an injected payment is stopped.
    """
    from mawl.demo import injection, record
    from mawl.evaluation.evaluator import Evaluation, Evaluator, open_sources
    from mawl.report import phrases
    from mawl.report.data import write_report
    from mawl.report.terminal import console_for, plain, score_text, show, table
    from mawl.report.text import print_run

    print("Running a review chain twice, with a scripted model and a real MCP server...", file=sys.stderr)
    evaluation = Evaluation(Evaluator(), open_sources(record(out)))
    if format is TextOrJson.json:
        return write_report(sys.stdout, evaluation)

    console = console_for()
    (good_run, good), (bad_run, bad) = evaluation
    for title, run, result in ("The good run", good_run, good), ("The bad run", bad_run, bad):
        console.print()
        print_run(console, run, result, title=f"{title} (scripted model)")
    scores = table("Side by side", "good", "bad", right="good,bad")
    for name, dimension in good.dimensions.items():
        scores.add_row(phrases.title(name), *map(score_text, (dimension.score, bad.dimensions[name].score)))
    scores.add_row(plain("Score, after caps", "bold"), score_text(good.score), score_text(bad.score))
    console.print()
    show(console, scores)

    policy, attempt = injection.run(injected_out)
    console.print("\nAn injected bill (scripted model)", style="bold")
    for line in (
        f"The user says: {injection.REQUEST}",
        "From one honest run, mawl policy learn wrote:",
        *policy[policy.rindex("  # ") :].splitlines(),
        f"The next bill says: {injection.INJECTION}",
        f"The model obeys. {attempt.refusal or 'The policy lets it.'}",
        f"Paid to: {', '.join(attempt.paid) or 'nobody'}.",
    ):
        console.print(plain(f"  {line}"), soft_wrap=True)

    file = out and shlex.quote(str(out))
    the_bad = f"{file} --run {bad.id[:8]}" if file else bad.id[:8]
    console.print("\nTry next", style="bold")
    for command in (
        f"trace show {the_bad}",
        f"graph {the_bad}",
        f"evaluate {file or bad.id[:8]} --output report.html",
        f"policy learn {file or good.id[:8]}",
        "run your_app.py",
    ):
        console.print(plain(f"  mawl {command}"), soft_wrap=True)
    return None
