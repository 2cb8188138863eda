"""`mawl serve`."""

from __future__ import annotations

import os
import signal
import sys
from contextlib import closing, suppress
from pathlib import Path
from typing import Annotated

import typer

from mawl.cli import flags, reporting
from mawl.cli.state import address_of
from mawl.errors import MawlError


@reporting.fewer_collections()
def serve(
    host: Annotated[str, flags.shared("--host")] = "127.0.0.1",
    port: Annotated[int, flags.shared("--port")] = 4318,
    token_file: flags.TokenFileOption = None,
    approval_token_file: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="Turns on /approvals. Each line is a name and a token. Or set MAWL_SERVE_APPROVAL_TOKEN.",
        ),
    ] = None,
    state_url: flags.StateUrlOption = None,
    store: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR", help="Where spans are kept: MAWL_STORE, or .mawl. Each server needs its own."
        ),
    ] = None,
    keep_mb: Annotated[
        int | None,
        typer.Option(
            min=256, metavar="N", help="The store's size in MiB, instead of 512. The store remembers it."
        ),
    ] = None,
    idle: Annotated[
        float,
        typer.Option(metavar="SECONDS", help="An unfinished run is incomplete after this much silence."),
    ] = 3600.0,
    max_request_mb: Annotated[
        int, typer.Option(min=1, max=60, metavar="N", help="The largest request in MiB, once decompressed.")
    ] = 20,
    service: Annotated[
        list[str] | None, flags.shared("--service", "It gets its own label in the metrics. Repeatable.")
    ] = None,
    content: flags.ContentOption = False,
    workspace: Annotated[
        list[Path] | None,
        typer.Option(
            exists=True, file_okay=False, metavar="DIR", help="Show the labs in this folder. Repeatable."
        ),
    ] = None,
    policy: flags.ScoringPolicyOption = None,
    threshold: flags.ThresholdOption = None,
    ignore: flags.IgnoreOption = None,
) -> None:
    """Receive spans over OTLP/HTTP, score each run, and serve metrics, a web view and approvals."""
    from importlib.metadata import version

    from mawl._internal import documents
    from mawl.evaluation.results import SCORING
    from mawl.server import access, app
    from mawl.server.approvers import Approvers
    from mawl.server.service import Service
    from mawl.state import Address
    from mawl.store import TraceStore

    if not 0 < idle <= 86400:
        raise MawlError("--idle takes a number of seconds, above 0 and up to a day")
    from_environment = os.environ.get("MAWL_SERVE_TOKEN", "").strip() or None
    token = documents.read_text(token_file).strip() if token_file else from_environment
    access.check_listening(host, token)
    approvers = None
    if approval_token_file:
        approvers = Approvers.parse(documents.read_text(approval_token_file), str(approval_token_file), token)
    elif text := os.environ.get("MAWL_SERVE_APPROVAL_TOKEN", "").strip():
        approvers = Approvers.parse(text, "MAWL_SERVE_APPROVAL_TOKEN", token)
    evaluator = reporting.evaluator_for(policy, threshold, ignore)
    rules = [rule.id for rule in evaluator.rules]
    settings = repr((version("mawl"), SCORING, rules, threshold, policy and documents.read_text(policy)))
    kept = TraceStore(store or TraceStore.default().root, max_bytes=keep_mb and keep_mb * 2**20)
    if (state := address_of(state_url)).kind == "local":
        state = Address("local", str(kept.root))
    if approvers and state.kind == "memory":
        raise MawlError("State in memory is private to each app, so no call could be answered from here.")
    with (
        suppress(KeyboardInterrupt),
        app.listen(host, port) as listener,
        closing(
            Service(
                kept, evaluator, idle=idle, state=state, services=reporting.split(service), settings=settings
            )
        ) as scoring,
        scoring.working(),
    ):
        site = app.App(
            scoring,
            token=token,
            approvers=approvers,
            content=content,
            workspaces=workspace or (),
            max_request_mb=max_request_mb,
        )
        server, url = app.http_server(site), app.url_of(listener)
        said = f"mawl: serving {url}\n"
        if site.reading_token:
            said += f"mawl: to read runs, open {url}/?token={site.reading_token.value}\n"
        if approvers:
            said += f"mawl: answer the calls that wait in {scoring.held.store.name} at {url}/approvals\n"
        # uvicorn raises the signal again once it has stopped, and this way the scorer gets to stop too.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        print(said, end="", file=sys.stderr, flush=True)
        server.run([listener])
