"""`mawl policy check`, `learn`, `preview`, `coverage`, `export` and `schema`."""

from __future__ import annotations

import json
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from mawl.cli import flags, reporting
from mawl.cli.flags import FormatOption, shared
from mawl.cli.reporting import TextOrJson, emit, read_runs
from mawl.errors import MawlError, PolicyError

PolicyArgument = Annotated[Path, typer.Argument(metavar="POLICY", help="A policy file, in YAML or JSON.")]
RunsArgument = Annotated[list[str], typer.Argument(metavar="RUN...", help=flags.RUN_HELP)]

app = typer.Typer(
    no_args_is_help=True, help="Learn a policy from runs, check it, try it on recorded runs, or export it."
)


@app.command()
def check(
    policy: PolicyArgument,
    strict: Annotated[bool, shared("--strict", "That is any warning.")] = False,
    format: FormatOption = TextOrJson.text,
) -> None:
    """Find typos, rules that can never fire, and tools that an agent reaches only through a delegate.

    It exits with 1 if it finds an error.
    """
    from mawl._internal import documents
    from mawl.policy import Policy
    from mawl.policy_tools.lint import lint
    from mawl.report.authority import print_check

    document = documents.read(policy, Policy, error=PolicyError)
    remarks: list[dict[str, Any]] = [
        {"line": document.line(r.at), "severity": r.severity, "code": r.code, "message": r.message}
        for r in lint(document.value)
    ]
    remarks.sort(key=lambda remark: remark["line"])
    emit(print_check, {"file": document.path, "remarks": remarks}, format)
    if any(
        remark["severity"] == "error" or (strict and remark["severity"] == "warning") for remark in remarks
    ):
        raise typer.Exit(1)


@app.command()
@reporting.fewer_collections()
def learn(
    runs: RunsArgument,
    output: flags.OutputOption = None,
    is_open: Annotated[
        bool,
        typer.Option("--open", help="Also grant tools that the runs did not use, by their declared effects."),
    ] = False,
    format: Annotated[TextOrJson | None, shared("--format", "The text is YAML.")] = None,
) -> None:
    """Print the least-privilege policy that these runs would have passed."""
    from mawl._internal import syntax
    from mawl.policy_tools import learn

    reporting.refuse_to_overwrite(output, runs)
    learned = learn.learn(read_runs(runs), is_open=is_open)
    as_json = flags.format_for(format, output, TextOrJson.text) is TextOrJson.json
    with reporting.writing(output) as out:
        out.write(json.dumps(syntax.parse(learned.text).value, indent=2) + "\n" if as_json else learned.text)
    for caveat in learned.caveats:
        print(f"mawl: {caveat}", file=sys.stderr)


@app.command()
@reporting.fewer_collections()
def preview(
    policy: PolicyArgument,
    runs: RunsArgument,
    fail_on_change: Annotated[
        bool,
        typer.Option(
            "--fail-on-change",
            help="Exit with 1 if a call would change or cannot be decided, or the input is not whole.",
        ),
    ] = False,
    format: FormatOption = TextOrJson.text,
) -> None:
    """List the recorded calls that this policy would decide differently."""
    from mawl.evaluation import preview
    from mawl.evaluation.completeness import flaws
    from mawl.evaluation.results import Summary
    from mawl.policy import load
    from mawl.report.authority import print_preview

    summary = Summary()
    found = preview.preview(load(policy), read_runs(runs, summary))
    report = {
        "runs": found.runs,
        "decisions": {
            verdict: found.verdicts[verdict] for verdict in ("allow", "deny", "approve", "undecided")
        },
        "changes": [asdict(change) for change in found.changes],
        "undecided": [asdict(change) for change in found.undecided],
        "uncaptured_runs": found.uncaptured_runs,
        "problems": flaws(summary, 100),
    }
    emit(print_preview, report, format)
    if fail_on_change and (found.changes or found.undecided or report["problems"]):
        raise typer.Exit(1)


@app.command()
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


@app.command()
def export(
    policy: PolicyArgument,
    collector: Annotated[
        bool,
        typer.Option("--collector", help="Export it as a configuration for the OpenTelemetry Collector."),
    ] = False,
    service: Annotated[
        list[str] | None,
        shared("--service", "Only its spans are checked. A glob names several. Repeatable."),
    ] = None,
    output: flags.OutputOption = None,
    format: Annotated[TextOrJson | None, shared("--format", "The text is YAML.")] = None,
) -> None:
    """Have a Collector flag the calls that break this policy, in apps that do not run mawl."""
    import yaml

    from mawl._internal import documents
    from mawl.policy import Policy
    from mawl.policy_tools.ottl import Translation
    from mawl.report.phrases import clean

    if not collector:
        raise MawlError("say what to export it for: --collector")
    reporting.refuse_to_overwrite(output, [policy])
    document = documents.read(policy, Policy, error=PolicyError)
    translation = Translation(document.value, reporting.split(service))
    omitted: list[dict[str, Any]] = [
        {"line": document.line(o.at), "what": o.what, "reason": o.reason} for o in translation.omissions
    ]
    omitted.sort(key=lambda omission: omission["line"])
    with reporting.writing(output) as out:
        if flags.format_for(format, output, TextOrJson.text) is TextOrJson.json:
            report = {
                "schema": 1,
                "file": document.path,
                "config": translation.config(),
                "untranslated": omitted,
            }
            print(json.dumps(report, indent=2), file=out)
            return
        out.write("# From `mawl policy export --collector`. Give it as a --config after collector.yaml.\n")
        yaml.safe_dump(translation.config(), out, sort_keys=False, width=sys.maxsize)
    for omission in omitted:
        said = "{}:{line}: not translated: {what}: {reason}".format(document.path, **omission)
        print(clean(said), file=sys.stderr)


@app.command()
def schema() -> None:
    """Print the JSON Schema of policy files, for an editor."""
    from mawl.policy import Policy

    reporting.print_schema(Policy)
