"""`mawl evaluate`."""

from __future__ import annotations

import os
import sys
from contextlib import ExitStack
from enum import StrEnum
from pathlib import Path
from typing import IO, TYPE_CHECKING, Annotated

import typer

from mawl.cli import backends, flags, reporting
from mawl.cli.flags import shared
from mawl.errors import MawlError

if TYPE_CHECKING:
    from collections.abc import Iterable

    from mawl.evaluation import Judge
    from mawl.evaluation.evaluator import Evaluation
    from mawl.evaluation.events import EventSink
    from mawl.evaluation.requirements import Requirements
    from mawl.traces import Reader, Run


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


@reporting.fewer_collections()
def evaluate(
    runs: Annotated[list[str] | None, typer.Argument(metavar="[RUN]...", help=flags.RUN_HELP)] = None,
    from_otlp: Annotated[
        list[str] | None,
        typer.Option(
            metavar="FILE...",
            help="Read these trace files, folders or globs together, so that a run may be spread over "
            "several. Repeatable.",
        ),
    ] = None,
    from_jaeger: backends.JaegerOption = None,
    from_tempo: backends.TempoOption = None,
    service: backends.ServiceOption = None,
    since: backends.SinceOption = None,
    until: backends.UntilOption = None,
    header: backends.HeaderOption = None,
    page_size: backends.PageSizeOption = None,
    dask: Annotated[str | None, shared("--dask")] = None,
    only: flags.OnlyOption = None,
    policy: flags.ScoringPolicyOption = None,
    fail_under: Annotated[
        float | None,
        typer.Option(
            metavar="N",
            help="Exit with 1 if a run scores under N or has no score, or the input is not whole.",
        ),
    ] = None,
    fail_on: Annotated[
        Severity | None,
        typer.Option(case_sensitive=False, help="Exit with 1 on a finding this severe, or worse."),
    ] = None,
    format: Annotated[Format | None, shared("--format")] = None,
    output: flags.OutputOption = None,
    content: Annotated[bool, shared("--content", "It goes into the HTML page.")] = False,
    threshold: flags.ThresholdOption = None,
    ignore: flags.IgnoreOption = None,
    expect_agent: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME", help="An agent that should run. Any that is not named should not. Repeatable."
        ),
    ] = None,
    baseline: Annotated[
        list[str] | None,
        typer.Option(
            metavar="FILE", help="Known-good runs, whose side effects each run must match. Repeatable."
        ),
    ] = None,
    ignore_argument: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME",
            help="An argument that may differ from the baseline's, such as a note. Repeatable.",
        ),
    ] = None,
    judge: Annotated[str | None, shared("--judge")] = None,
    judge_url: Annotated[str | None, shared("--judge-url")] = None,
    judge_timeout: Annotated[
        float, typer.Option(metavar="SECONDS", help="How long to wait for the judge, for each run.")
    ] = 60.0,
    no_judge_cache: Annotated[
        bool, typer.Option("--no-judge-cache", help="Ask the judge again, though it has answered before.")
    ] = False,
    events: Annotated[
        str | None,
        typer.Option(
            metavar="URL|FILE",
            help="Send the results to this OTLP base URL or file, as gen_ai.evaluation.result events.",
        ),
    ] = None,
) -> None:
    """What went wrong in a run? Score it, and list its findings.

    `--output report.html` writes a page with timelines. --fail-under and --fail-on make it a check for CI.
    """
    from mawl.evaluation.evaluator import Evaluation
    from mawl.evaluation.requirements import Requirements
    from mawl.report.phrases import clean
    from mawl.traces import Reader, files
    from mawl.traces.query import Query

    requirements = Requirements(fail_under, fail_on.value if fail_on else None)
    names = [*(from_otlp or ()), *(runs or ())]
    progress = reporting.Progress()
    query = Query(from_jaeger, from_tempo, service, since, until, header, page_size)
    backend = query.reader(runs or [], progress.say)
    if backend and (from_otlp or dask):
        raise MawlError("a backend is read by itself, without --from-otlp or --dask")
    if dask:
        _check_for_cluster(names, judge)
    if not names and not backend:
        raise MawlError(
            "name what to evaluate: `mawl evaluate last`, or `mawl evaluate --from-otlp traces.json`"
        )
    if ignore_argument and not baseline:
        raise MawlError("--ignore-argument goes with --baseline")
    for written in (output, Path(events) if events else None):
        found = [written] if written and files.among(written, names) else []  # in a folder, or by a glob
        reporting.refuse_to_overwrite(
            written, [*names, *found, *(baseline or ()), *([policy] if policy else [])]
        )
    evaluator = reporting.evaluator_for(
        policy,
        threshold,
        ignore,
        expected_agents=reporting.split(expect_agent),
        baseline=baseline or None,
        ignore_arguments=reporting.split(ignore_argument),
        judge=_judge(judge, judge_url, judge_timeout, not no_judge_cache) if judge else None,
    )
    format = flags.format_for(format, output, Format.text)
    with ExitStack() as cleanup:
        evaluation: Evaluation
        if dask:
            from mawl.evaluation.cluster import connect
            from mawl.evaluation.distributed import ClusterEvaluation

            client = cleanup.enter_context(connect(dask))
            evaluation = ClusterEvaluation(
                client, evaluator, names, cleanup, only=only, progress=progress.say, done=progress.clear
            )
        else:
            reader = backend or (Reader(names, progress=progress) if from_otlp else None)
            sources, only = _sources(reader, names, only, progress)
            evaluation = Evaluation(evaluator, sources, only=only, done=progress.clear)
        evaluation.observers.append(requirements.check)
        if judge:
            evaluation.observers.append(lambda *_: progress.say(f"{evaluation.summary.runs:,} runs judged"))
        sink = _event_sink(events, evaluation) if events else None
        with reporting.writing(output) as out:
            _write(out, format, evaluation, requirements, content)
    reporting.warn_of(evaluation.summary)
    if output is not None:
        print(f"mawl: wrote {output}", file=sys.stderr)
    if verdict := requirements.verdict(evaluation.summary):
        print(f"mawl: {clean(verdict)}", file=sys.stderr)
    if sink is not None:
        sink.close()
    if verdict:
        raise typer.Exit(1)


def _sources(
    reader: Reader | None, names: list[str], only: str | None, progress: reporting.Progress
) -> tuple[list[Iterable[Run]], str | None]:
    """What to read, and what is then left of `--run`."""
    from mawl.evaluation.evaluator import open_sources
    from mawl.traces import Reader
    from mawl.traces.conversations import ConversationName, ConversationReader

    if name := ConversationName.parse(only or ""):
        among = reader or Reader(names, progress=progress)
        return [ConversationReader(among, name, ", ".join(map(str, among.sources)))], None
    return open_sources([reader] if reader else names, progress), only


def _check_for_cluster(names: list[str], judge: str | None) -> None:
    if judge:
        raise MawlError("--judge cannot go with --dask, which would hand its key to the cluster")
    if "last" in names and not Path("last").exists():
        raise MawlError("--dask reads files and folders; evaluate `last` without it")


def _judge(model: str, url: str | None, timeout: float, cached: bool) -> Judge:
    from mawl.evaluation import Judge
    from mawl.store import TraceStore

    if not (url := url or os.environ.get("MAWL_JUDGE_URL")):
        raise MawlError("--judge needs --judge-url, or MAWL_JUDGE_URL: mawl sends content nowhere by default")
    return Judge(model, url, timeout=timeout, cache=TraceStore.default().root / "judge" if cached else None)


def _event_sink(destination: str, evaluation: Evaluation) -> EventSink:
    from mawl.evaluation.events import EventSink

    sink = EventSink(destination)
    evaluation.observers.append(sink.add)
    return sink


def _write(
    out: IO[str], format: Format, evaluation: Evaluation, requirements: Requirements, content: bool
) -> None:
    if format is Format.json:
        from mawl.report.data import write_report

        write_report(out, evaluation)
    elif format is Format.html:
        from mawl.report.html import write_page

        write_page(out, evaluation, content=content)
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
