"""`mawl runs`, `mawl trace show` and `mawl graph`."""

from __future__ import annotations

import heapq
import sys
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from mawl.cli import reporting
from mawl.cli.reporting import FormatOption, OnlyOption, TextOrJson
from mawl.errors import MawlError

if TYPE_CHECKING:
    from mawl.traces import Run

RunArgument = Annotated[str, typer.Argument(metavar="RUN", help=reporting.RUN_HELP)]

trace = typer.Typer(no_args_is_help=True, help="Look inside a run.")


class GraphFormat(StrEnum):
    mermaid = "mermaid"
    json = "json"


def runs(
    files: Annotated[
        list[str] | None, typer.Argument(metavar="[FILE]...", help="Trace files; the local store if none.")
    ] = None,
    limit: Annotated[int, typer.Option("--limit", "-n", min=0, help="How many to list; 0 is all.")] = 20,
    format: FormatOption = TextOrJson.text,
) -> None:
    """List runs with their scores, newest first."""
    from mawl.evaluation import Evaluator
    from mawl.evaluation.results import SCHEMA, SCORING
    from mawl.traces import Reader, read_store
    from mawl.traces.lookup import read_newest

    progress = reporting.Progress()
    stored = total = 0
    if limit and not files:
        reader, stored = read_newest(limit, progress=progress)
    else:
        reader = Reader(files, progress=progress) if files else read_store(progress=progress)

    def newest(run: Run) -> tuple[int, str]:
        nonlocal total
        total += 1
        return run.start, run.id

    evaluator = Evaluator()
    if limit:
        results = list(map(evaluator, heapq.nlargest(limit, progress.over(reader), key=newest)))
        total = stored or total
    else:
        results = sorted(map(evaluator, progress.over(reader)), key=lambda r: (r.start_unix_nano, r.id))[::-1]
        total = len(results)
    with reporting.writing(None) as out:
        if format is TextOrJson.json:
            from mawl.report.data import encode

            print(encode({"schema": SCHEMA, "scoring": SCORING, "total": total, "runs": results}), file=out)
        else:
            from mawl.report.terminal import console_for
            from mawl.report.text import print_runs

            console = console_for(out)
            print_runs(console, results)
            if total > len(results):
                console.print(f"The newest {len(results)} of {total:,}. Add --limit 0 for all.", style="dim")
    reporting.warn(reader.problems)


@trace.command()
def show(
    run: RunArgument = "last",
    only: OnlyOption = None,
    content: Annotated[bool, typer.Option("--content", help="Show captured arguments and results.")] = False,
    format: FormatOption = TextOrJson.text,
) -> None:
    """Print every step of a run as a tree, with each decision."""
    from mawl.evaluation.results import SCHEMA
    from mawl.traces import resolve

    progress = reporting.Progress()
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
    output: Annotated[Path | None, typer.Argument(metavar="[OUT]", help="A file to write it to.")] = None,
    only: OnlyOption = None,
    tools: Annotated[bool, typer.Option(help="Draw tools as well as agents.")] = True,
    format: Annotated[GraphFormat, typer.Option(help="How to print the result.")] = GraphFormat.mermaid,
) -> None:
    """Draw who delegated to whom and who called what, as a Mermaid flowchart."""
    from mawl.evaluation.results import SCHEMA
    from mawl.report.data import encode
    from mawl.report.graph import graph_of, mermaid
    from mawl.traces import resolve

    reporting.refuse_to_overwrite(output, [run])
    # `mawl graph *.json` must not take the second trace file for the place to write.
    if output is not None and output.is_file() and output.suffix.lower() not in (".mmd", ".mermaid"):
        raise MawlError(f"{output} exists and is not a .mmd file. To draw several files, quote a glob")
    progress = reporting.Progress()
    reader = resolve(run, progress=progress)
    drawn = graph_of(reporting.only(progress.over(reader), only), tools=tools)
    with reporting.writing(output) as out:
        if format is GraphFormat.json:
            print(encode({"schema": SCHEMA, "nodes": drawn.nodes, "edges": drawn.edges}), file=out)
        else:
            out.write(mermaid(drawn))
    reporting.warn(reader.problems)
    if output is not None:
        print(f"mawl: wrote {output}", file=sys.stderr)
