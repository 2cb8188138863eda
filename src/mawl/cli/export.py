"""`mawl export`"""

from __future__ import annotations

import json
import sys
from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from mawl.cli import flags
from mawl.cli.flags import FormatOption
from mawl.cli.reporting import TextOrJson
from mawl.errors import MawlError

if TYPE_CHECKING:
    from mawl.export.resend import Totals


def export(
    runs: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[RUN]...",
            help="A stored run's id or the start of one, `last`, `conversation:ID`, or an OTLP JSON Lines "
            "file.",
        ),
    ] = None,
    endpoint: flags.EndpointOption = None,
    everything: Annotated[bool, typer.Option("--all", help="Send everything in the local store.")] = False,
    format: FormatOption = TextOrJson.text,
) -> None:
    """Send stored spans to an OTLP endpoint.

    With no RUN, it sends those that were not delivered. It exits with 1 unless all are accepted.
    """
    from mawl.export.address import Address
    from mawl.export.resend import Sender
    from mawl.store import TraceStore

    if runs and everything:
        raise MawlError("name runs or give --all, not both")
    where = Address.parse(endpoint) if endpoint else Address.from_environment()
    if where is None:
        raise MawlError("no endpoint: give --endpoint URL, or set OTEL_EXPORTER_OTLP_ENDPOINT")
    files = dict.fromkeys(Path(run) for run in runs or () if Path(run).is_file())
    trace_ids = {one for run in runs or () if Path(run) not in files for one in _trace_ids(run)}
    store = TraceStore.default()

    with closing(Sender(where, _show_progress)) as sender:
        for file in files:
            sender.send_named_file(file)
        if trace_ids:
            sender.send_runs(store, trace_ids)
        if not runs:
            sender.send_store(store, only_unsent=not everything)

    totals = sender.totals
    if sys.stderr.isatty():
        print("\r\x1b[K", end="", file=sys.stderr)
    print(
        json.dumps({"schema": 1} | asdict(totals)) if format is TextOrJson.json else _text(totals, str(where))
    )
    if totals.failure or totals.rejected:
        raise typer.Exit(1)


def _trace_ids(run: str) -> list[str]:
    from mawl.traces.lookup import resolve

    if Path(run).is_dir():
        raise MawlError(f"{run} is a folder: name its files, or set MAWL_STORE if it is a store")
    return [one.id for one in resolve(run)]


def _show_progress(sent: int) -> None:
    if sys.stderr.isatty():
        print(f"\r{sent:,} spans sent", end="", file=sys.stderr, flush=True)


def _text(totals: Totals, where: str) -> str:
    from mawl.evaluation.words import plural

    if not (totals.sent or totals.rejected or totals.failure or totals.unreadable_lines):
        return "No spans are waiting to be sent."
    lines = [f"Sent {plural(totals.sent, 'span')} to {where}."]
    if totals.rejected:
        lines.append(f"It rejected {plural(totals.rejected, 'span')}.")
    if totals.unreadable_lines:
        lines.append(f"Skipped {plural(totals.unreadable_lines, 'line')} that did not hold OTLP/JSON.")
    if totals.failure:
        lines.append(f"Stopped early: {totals.failure}. Nothing was deleted; run this again.")
    return "\n".join(lines)
