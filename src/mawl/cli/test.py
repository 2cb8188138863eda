"""`mawl test`."""

from __future__ import annotations

import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from mawl.cli import backends, flags, reporting
from mawl.errors import MawlError


class Format(StrEnum):
    text = "text"
    json = "json"
    junit = "junit"


def run_specs(
    specs: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="SPEC...",
            help="Specs, workflows, or folders of *.test.yaml. With --from: `--` and the program to replay.",
        ),
    ] = None,
    from_run: Annotated[
        str | None, typer.Option("--from", metavar="RUN", help="Write a spec that this run passes.")
    ] = None,
    agent: Annotated[
        str | None,
        typer.Option(metavar="MODULE:NAME", help="With --from: the agent, graph or function to replay."),
    ] = None,
    policy: Annotated[Path | None, flags.shared("--policy", "With --from, the spec names it.")] = None,
    format: Annotated[Format | None, flags.shared("--format")] = None,
    output: Annotated[Path | None, flags.shared("--output", "With --from, the result is the spec.")] = None,
    traces: flags.TracesOption = None,
    verbose: flags.VerboseOption = False,
    schema: Annotated[bool, typer.Option("--schema", help="Print the JSON Schema of a spec.")] = False,
    from_jaeger: backends.JaegerOption = None,
    from_tempo: backends.TempoOption = None,
    service: backends.ServiceOption = None,
    since: backends.SinceOption = None,
    until: backends.UntilOption = None,
    header: backends.HeaderOption = None,
) -> None:
    """Check commands, replays and traces against specs."""
    from mawl.traces.query import Query

    query = Query(from_jaeger, from_tempo, service, since, until, header)
    if schema:
        from mawl.testing.spec import Spec

        reporting.print_schema(Spec)
    elif from_run is not None:
        from mawl.report.phrases import clean
        from mawl.testing.spec_draft import write_spec

        if format not in (None, Format.text) or traces:
            raise MawlError("--from writes a spec and runs none, so it takes no --format or --traces")
        progress = reporting.Progress()
        run = query.reader([from_run], progress.say) or from_run
        for said in write_spec(run, output, specs or [], policy, agent):
            progress.clear()
            print(clean(said))
    elif policy or agent:
        key = "policy" if policy else "agent"
        raise MawlError(f"--{key} goes with --from; a spec names its own, under `{key}`")
    elif any(query):
        raise MawlError("Jaeger and Tempo are read by --from RUN, which writes a spec")
    elif not specs:
        raise MawlError("name a spec or a folder of them, or write one with `mawl test --from RUN`")
    else:
        raise typer.Exit(_run(specs, flags.format_for(format, output, Format.text), output, traces, verbose))


def _run(specs: list[str], format: Format, output: Path | None, traces: Path | None, verbose: bool) -> int:
    import tempfile

    from mawl.policy_tools.yaml_text import unique_name
    from mawl.report.phrases import clean
    from mawl.testing import reports
    from mawl.testing.runner import read_specs, run_spec

    documents = read_specs(specs)
    reporting.refuse_to_overwrite(output, [document.path for document in documents])
    results = []
    names: list[str] = []
    with tempfile.TemporaryDirectory(prefix="mawl-") as scratch, reporting.writing(output) as out:
        # Whatever the format, a person can follow along.
        streams = [out] if format is Format.text else []
        streams += [] if sys.stdout in streams else [sys.stderr]
        for document in documents:
            names.append(unique_name(Path(document.path).stem, names))
            if sys.stderr.isatty():
                print(clean(f"mawl: running {document.path}"), file=sys.stderr)
            results.append(run_spec(document, Path(traces or scratch, f"{names[-1]}.jsonl")))
            for stream in streams:
                print(*reports.text_of(results[-1], verbose=verbose), sep="\n", file=stream, flush=True)
        for stream in streams:
            print(reports.totals(results), file=stream)
        if format is not Format.text:
            print((reports.as_json if format is Format.json else reports.as_junit)(results), file=out)
    if any(check.verdict == "error" for result in results for check in result.checks):
        return 2
    return 0 if all(result.passed for result in results) else 1
