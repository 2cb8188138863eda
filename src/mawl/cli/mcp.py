"""`mawl mcp proxy`."""

from __future__ import annotations

import os
import shutil
import signal
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from mawl.cli import flags
from mawl.cli.flags import StateUrlOption, shared
from mawl.errors import MawlError

if TYPE_CHECKING:
    from mawl.proxy.session import Server

app = typer.Typer(
    no_args_is_help=True, help="Enforce a policy between an MCP server and a client in any language."
)
_HEADERS = "MAWL_PROXY_HEADERS"


@app.command(context_settings={"allow_interspersed_args": False})
def proxy(
    command: Annotated[
        list[str] | None,
        typer.Argument(metavar="[-- COMMAND [ARGS]...]", help="The command that starts a stdio server."),
    ] = None,
    url: Annotated[
        str | None,
        typer.Option("--url", metavar="URL", help="An HTTP server's address, in place of a command."),
    ] = None,
    headers_file: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help=f"Lines of `Name: value` to send to --url, as well as those of {_HEADERS}."
        ),
    ] = None,
    port: Annotated[int | None, shared("--port", "With it, the proxy serves HTTP and not stdio.")] = None,
    host: Annotated[str | None, shared("--host", "The default is 127.0.0.1.")] = None,
    token_file: flags.TokenFileOption = None,
    max_mb: Annotated[
        int, typer.Option(min=1, metavar="N", help="The largest message, either way, in MiB.")
    ] = 16,
    policy: flags.EnforcedPolicyOption = None,
    out: flags.OutOption = None,
    endpoint: flags.EndpointOption = None,
    record: flags.RecordOption = False,
    approver: flags.ApproverOption = None,
    watch: flags.WatchOption = False,
    state_url: StateUrlOption = None,
) -> None:
    """Stand between an MCP client and a server, and decide and trace each tool, resource and prompt."""
    import mawl

    if port is None and (host or token_file):
        raise MawlError("--host and --token-file are for a proxy that listens: give --port too")
    if watch and policy is None:
        raise MawlError("--watch needs --policy")
    connect = _server(command, url, headers_file)
    _choose_store()
    mawl.instrument(
        policy,
        out,
        endpoint,
        "replay" if record else None,
        "queue" if approver else None,
        skip="mcp",  # it hooks the SDK's sessions, and there are none here
        state_url=state_url,
        watch=watch,
    )
    if policy is None:
        _say("no --policy is given, so every call is allowed, and only traced")
    with suppress(KeyboardInterrupt):
        if port is None:
            _serve_stdio(connect(), max_mb * 2**20)
        else:
            _serve_http(connect, max_mb * 2**20, "127.0.0.1" if host is None else host, port, token_file)


def _server(command: list[str] | None, url: str | None, headers_file: Path | None) -> Callable[[], Server]:
    from mawl._internal import documents, urls

    if bool(command) == bool(url):
        raise MawlError("name one server: `mawl mcp proxy -- COMMAND ARGS`, or `mawl mcp proxy --url URL`")
    if command:
        from mawl.proxy.child import ChildServer

        if headers_file:
            raise MawlError("--headers-file is for a server at --url")
        if shutil.which(command[0]) is None:
            raise MawlError(f"cannot find a program {command[0]!r} to run. Give its full path")
        return partial(ChildServer, command)
    from mawl.proxy.remote import RemoteServer, parse_headers

    headers = parse_headers(os.environ.get(_HEADERS, ""), _HEADERS)
    if headers_file:
        headers |= parse_headers(documents.read_text(headers_file), str(headers_file))
    return partial(RemoteServer, urls.check_url(url or "", "--url"), headers)


def _choose_store() -> None:
    """Desktop clients start their servers in a folder such as `/`, where no store can be made."""
    try:
        if not (os.environ.get("MAWL_STORE") or Path(".mawl").exists()):
            tempfile.TemporaryFile(dir=Path.cwd()).close()
    except OSError:
        os.environ["MAWL_STORE"] = store = str(Path.home() / ".mawl")
        _say(f"the working folder cannot be written to, so the store is {store}")


def _serve_stdio(server: Server, limit: int) -> None:
    import asyncio

    from mawl.proxy.stdio import StdioClient

    if why := asyncio.run(StdioClient(server, limit).serve()):
        _say(why)
        raise typer.Exit(1)


def _serve_http(connect: Callable[[], Server], limit: int, host: str, port: int, file: Path | None) -> None:
    import asyncio

    from mawl._internal import documents
    from mawl.proxy.listener import PATH, Listener
    from mawl.server import access
    from mawl.server.app import listen, url_of

    from_environment = os.environ.get("MAWL_SERVE_TOKEN", "").strip() or None
    token = documents.read_text(file).strip() if file else from_environment
    access.check_listening(host, token)
    with listen(host, port) as listening:
        # uvicorn raises the signal again once it has stopped, and this way the process ends in good order.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        _say(f"serving {url_of(listening)}{PATH}")
        asyncio.run(Listener(connect, limit, token).serve(listening))


def _say(text: str) -> None:
    print(f"mawl: {text}", file=sys.stderr, flush=True)
