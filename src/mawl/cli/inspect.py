"""`mawl permissions inspect`, `inspect`, `agents list`, `workflow inspect` and `task inspect`."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from mawl.cli import reporting
from mawl.cli.policy import emit, read_runs
from mawl.cli.reporting import FormatOption, OnlyOption, TextOrJson
from mawl.errors import MawlError

if TYPE_CHECKING:
    from mawl.policy import Policy
    from mawl.traces import Run

PolicyOption = Annotated[
    Path | None,
    typer.Option(
        "--policy", envvar="MAWL_POLICY", help="The policy file; else policy.yaml, if there is one."
    ),
]
RunsOption = Annotated[
    list[str] | None,
    typer.Option("--run", metavar="RUN", help="A run or trace file to read in place of the local store."),
]


def _group(help: str) -> typer.Typer:
    return typer.Typer(no_args_is_help=True, help=help)


permissions = _group("See what a policy lets an agent do.")
agents = _group("See which agents there are.")
workflow = _group("See a run's tasks.")
task = _group("See what one agent run was given.")
inspect = _group("See an agent's permissions, or an MCP server's tools and trust.")
inspect.add_typer(_agent := _group("An agent."), name="agent")
inspect.add_typer(_mcp := _group("An MCP server."), name="mcp")


@permissions.command("inspect")
@_agent.command("permissions")
def inspect_permissions(
    agent: Annotated[str, typer.Argument(metavar="AGENT")],
    policy: PolicyOption = None,
    format: FormatOption = TextOrJson.text,
) -> None:
    """Show what an agent can reach, by itself and through its delegates."""
    from mawl.evaluation import inventory

    loaded = _policy(policy)
    if loaded is None:
        raise MawlError("no policy: give --policy FILE, or set MAWL_POLICY")
    emit("permissions", inventory.permissions(loaded, agent), format)


@_mcp.command("server")
def inspect_server(
    server: Annotated[
        str | None, typer.Argument(metavar="[ID]", help="Its name, or part of its address.")
    ] = None,
    policy: PolicyOption = None,
    runs: RunsOption = None,
    format: FormatOption = TextOrJson.text,
) -> None:
    """Show each MCP server's trust, and the tools that recorded runs called on it."""
    from mawl.evaluation import inventory

    loaded = _policy(policy)
    emit("servers", {"servers": inventory.servers(loaded, _runs(runs, loaded), server)}, format)


@agents.command("list")
def list_agents(
    policy: PolicyOption = None, runs: RunsOption = None, format: FormatOption = TextOrJson.text
) -> None:
    """List the agents that the policy names or that have run."""
    from mawl.evaluation import inventory

    loaded = _policy(policy)
    emit("agents", {"agents": inventory.agents(loaded, _runs(runs, loaded))}, format)


@workflow.command("inspect")
def inspect_workflow(
    run: Annotated[str, typer.Argument(metavar="RUN", help=reporting.RUN_HELP)] = "last",
    only: OnlyOption = None,
    format: FormatOption = TextOrJson.text,
) -> None:
    """List a run's tasks: who asked whom, how it ended and what it used."""
    from mawl.evaluation import inventory

    emit(
        "workflows",
        {"runs": [inventory.workflow(one) for one in reporting.only(read_runs([run]), only)]},
        format,
    )


@task.command("inspect")
def inspect_task(
    id: Annotated[
        str, typer.Argument(metavar="ID", help="A task's id or its start, from `workflow inspect`.")
    ],
    runs: RunsOption = None,
    format: FormatOption = TextOrJson.text,
) -> None:
    """Show one delegation's context, authority and budget."""
    from mawl.evaluation import inventory

    emit("task", inventory.task(_runs(runs, None), id), format)


def _policy(path: Path | None) -> Policy | None:
    from mawl.policy import load

    usual = Path("policy.yaml")
    return load(path or usual) if path or usual.is_file() else None


def _runs(names: list[str] | None, policy: Policy | None) -> Iterable[Run]:
    """The named runs, else the local store's. With a policy to show, an empty store is no error."""
    from mawl.traces import TraceError, read_store

    if names:
        return read_runs(names)
    progress = reporting.Progress()
    try:
        return progress.over(read_store(progress=progress))
    except TraceError:
        if policy is None:
            raise
        return ()
