"""`mawl policy coverage`."""

from __future__ import annotations

from typing import Annotated, Any

import typer

from mawl.cli import reporting
from mawl.cli.policy import PolicyArgument, RunsArgument
from mawl.cli.reporting import FormatOption, TextOrJson, emit
from mawl.errors import MawlError, PolicyError


@reporting.fewer_collections()
def coverage(
    policy: PolicyArgument,
    runs: RunsArgument,
    fail_on_gap: Annotated[
        bool,
        typer.Option("--fail-on-gap", help="Exit with 1 if anything is listed, or the input is not whole."),
    ] = False,
    format: FormatOption = TextOrJson.text,
) -> None:
    """List the rules, grants and agents that matched nothing, and the calls that passed no hook."""
    from mawl._internal import documents
    from mawl.evaluation.completeness import flaws
    from mawl.evaluation.results import Summary
    from mawl.policy import Policy
    from mawl.policy_tools.coverage import Coverage
    from mawl.report.coverage import print_coverage

    document, summary = documents.read(policy, Policy, error=PolicyError), Summary()
    found = Coverage(document.value)
    for run in reporting.read_runs(runs, summary):
        found.add(run)
    if not found.runs:
        raise MawlError(f"There are no runs in {', '.join(runs)}.")
    gaps: list[dict[str, Any]] = [
        {
            "line": document.line(g.at),
            "kind": g.kind,
            "name": g.name,
            "message": g.message,
            "nearest": g.nearest,
        }
        for g in found.gaps()
    ]
    used = zip(document.value.rules, found.rules, strict=True)
    report = {
        "file": document.path,
        "runs": found.runs,
        "gaps": sorted(gaps, key=lambda gap: gap["line"]),
        "ungated": [one._asdict() for one in found.ungated()],
        "matched": [
            {"rule": rule.id, "calls": use.calls, "decided": use.decided} for rule, use in used if use.calls
        ],
        "problems": flaws(summary, 100),
    }
    emit(print_coverage, report, format)
    if fail_on_gap and (gaps or report["ungated"] or report["problems"]):
        raise typer.Exit(1)
