"""`mawl runs`, `mawl trace show` and `mawl graph`."""

from __future__ import annotations

import heapq
import sys
from dataclasses import replace
from datetime import UTC, datetime
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from mawl.cli import flags, reporting
from mawl.cli.flags import FormatOption, OnlyOption, shared
from mawl.cli.reporting import TextOrJson
from mawl.errors import MawlError

if TYPE_CHECKING:
    from mawl.evaluation.results import RunResult
    from mawl.traces import Run
    from mawl.traces.filters import RunFilter

RunArgument = Annotated[str, typer.Argument(metavar="[RUN]", help=flags.RUN_HELP)]

trace = typer.Typer(
    no_args_is_help=True, help="What happened in a run? `trace show` prints every step, with its decision."
)


class GraphFormat(StrEnum):
    text = "text"  # which is Mermaid
    mermaid = "mermaid"
    json = "json"


def _filter(flag: str, use: str = "") -> Any:
    return shared(flag, use, rich_help_panel="Filters")


def runs(
    files: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[FILE]...", help="Trace files, folders or globs. The default is the local store."
        ),
    ] = None,
    user: Annotated[str | None, _filter("--user")] = None,
    tenant: Annotated[str | None, _filter("--tenant")] = None,
    conversation: Annotated[str | None, _filter("--conversation")] = None,
    agent: Annotated[
        str | None,
        _filter("--agent", "A run is listed if the agent ran, or was asked to. A glob names several."),
    ] = None,
    tool: Annotated[
        str | None, _filter("--tool", "A run is listed if it has a call of the tool. A glob names several.")
    ] = None,
    rule: Annotated[
        str | None,
        typer.Option(
            metavar="ID",
            help="Only runs with a decision by this rule, or a finding of it.",
            rich_help_panel="Filters",
        ),
    ] = None,
    denied: Annotated[
        bool, typer.Option("--denied", help="Only runs with a refused call.", rich_help_panel="Filters")
    ] = False,
    since: Annotated[str | None, _filter("--since")] = None,
    until: Annotated[str | None, _filter("--until")] = None,
    limit: Annotated[int, shared("--limit", "It counts runs.")] = 20,
    format: FormatOption = TextOrJson.text,
) -> None:
    """Which runs are there? List them with their ids and scores, newest first."""
    from mawl.evaluation.results import SCHEMA, SCORING
    from mawl.traces.filters import RunFilter

    wanted = RunFilter(user, tenant, conversation, agent, tool, rule, denied, _moment(since), _moment(until))
    results, total = _newest(files, wanted, limit)
    with reporting.writing(None) as out:
        if format is TextOrJson.json:
            from mawl.report.data import encode

            print(encode({"schema": SCHEMA, "scoring": SCORING, "total": total, "runs": results}), file=out)
        else:
            from mawl.report.terminal import console_for
            from mawl.report.text import print_runs

            console = console_for(out)
            print_runs(console, results) if results else console.print("No run matches.")
            if total > len(results):
                console.print(f"The newest {len(results)} of {total:,}. Add --limit 0 for all.", style="dim")


def _moment(written: str | None) -> int | None:
    if written is None:
        return None
    from mawl.traces.span import nanoseconds
    from mawl.traces.times import parse_time

    return nanoseconds(parse_time(written, datetime.now(UTC)))


def _newest(files: list[str] | None, wanted: RunFilter, limit: int) -> tuple[list[RunResult], int]:
    """The results of the newest runs that match, and how many match in all."""
    from mawl.evaluation import Evaluator
    from mawl.policy.globs import matcher
    from mawl.traces import Reader, lookup
    from mawl.traces.filters import facets_of

    progress, evaluator = reporting.Progress(), Evaluator()
    total = stored = 0
    if files:
        reader = (
            Reader(files, progress=progress) if files[1:] else lookup.resolve(files[0], progress=progress)
        )
    elif wanted != type(wanted)():
        reader = lookup.read_holding(wanted.ids, wanted.since, wanted.until, progress=progress)
    elif limit:
        reader, stored = lookup.read_newest(limit, progress=progress)
    else:
        reader = lookup.read_store(progress=progress)

    globs = {kind: matcher(glob) for kind in ("agent", "tool") if (glob := getattr(wanted, kind)) is not None}
    exact = replace(wanted, agent=None, tool=None)

    def matches(run: Run) -> bool:
        nonlocal total
        found = (
            exact.matches(run)
            and all(
                any(k == kind and fits(name) for k, name in facets_of(run)) for kind, fits in globs.items()
            )
            and (
                wanted.rule is None
                or wanted.has_rule(run)
                or any(finding.rule == wanted.rule for finding in evaluator(run).findings)
            )
        )
        total += found
        return found

    matching = filter(matches, progress.over(reader))
    chosen = heapq.nlargest(limit, matching, key=lambda run: (run.start, run.id)) if limit else matching
    results = sorted(map(evaluator, chosen), key=lambda one: (one.start_unix_nano, one.id), reverse=True)
    reporting.warn(reader.problems)
    return results, stored or total


@trace.command()
def show(
    run: RunArgument = "last",
    only: OnlyOption = None,
    content: flags.ContentOption = False,
    format: FormatOption = TextOrJson.text,
) -> None:
    """Print every step of a run as a tree, with each decision."""
    from mawl.evaluation.results import SCHEMA
    from mawl.traces import resolve

    progress = reporting.Progress()
    run, only = reporting.narrowed(run, only)
    reader = resolve(run, progress=progress)
    chosen = reporting.only(progress.over(reader), only)
    with reporting.writing(None) as out:
        if format is TextOrJson.json:
            from mawl.report.data import describe_run, encode

            described = ",\n".join(encode(describe_run(one, content)) for one in chosen)
            print(f'{{"schema":{SCHEMA},"runs":[\n{described}\n]}}', file=out)
        else:
            from mawl.report.terminal import console_for
            from mawl.report.trace import print_trace

            console = console_for(out)
            for position, one in enumerate(chosen):
                console.line(bool(position))
                print_trace(console, one, content=content)
    reporting.warn(reader.problems)


def graph(
    run: RunArgument = "last",
    to: Annotated[Path | None, typer.Argument(metavar="[OUT]", help="The same as --output.")] = None,
    only: OnlyOption = None,
    tools: Annotated[bool, typer.Option(help="Draw tools as well as agents.")] = True,
    format: Annotated[GraphFormat | None, shared("--format", "The text is Mermaid.")] = None,
    output: flags.OutputOption = None,
) -> None:
    """Who calls whom? Draw the agents and tools of one run or many, as a Mermaid flowchart."""
    from mawl.evaluation.results import SCHEMA
    from mawl.report.data import encode
    from mawl.report.graph import graph_of, mermaid
    from mawl.traces import resolve

    if to and output:
        raise MawlError("give OUT or --output, not both. To draw several files, quote a glob")
    output = output or to
    reporting.refuse_to_overwrite(output, [run])
    # `mawl graph *.json` must not take the second trace file for the place to write.
    if to is not None and to.is_file() and to.suffix.lower() not in (".mmd", ".mermaid"):
        raise MawlError(f"{to} exists and is not a .mmd file. To draw several files, quote a glob")
    progress = reporting.Progress()
    run, only = reporting.narrowed(run, only)
    reader = resolve(run, progress=progress)
    drawn = graph_of(reporting.only(progress.over(reader), only), tools=tools)
    with reporting.writing(output) as out:
        if flags.format_for(format, output, GraphFormat.text) is GraphFormat.json:
            print(encode({"schema": SCHEMA, "nodes": drawn.nodes, "edges": drawn.edges}), file=out)
        else:
            out.write(mermaid(drawn))
    reporting.warn(reader.problems)
    if output is not None:
        print(f"mawl: wrote {output}", file=sys.stderr)
