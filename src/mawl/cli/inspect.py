"""`mawl permissions inspect`, `inspect`, `agents list`, `workflow` and `task inspect`."""

from __future__ import annotations

import json
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from mawl.cli import flags, reporting
from mawl.cli.flags import FormatOption, OnlyOption, shared
from mawl.cli.reporting import TextOrJson, emit, read_runs
from mawl.errors import MawlError

if TYPE_CHECKING:
    from mawl.policy import Policy
    from mawl.traces import Run

PolicyOption = Annotated[
    Path | None, shared("--policy", "Without one, policy.yaml is read if it is there.", envvar="MAWL_POLICY")
]
RunsOption = Annotated[
    list[str] | None, shared("--run", "A trace file is read in place of the local store. Repeatable.")
]


def _group(help: str) -> typer.Typer:
    return typer.Typer(no_args_is_help=True, help=help)


permissions = _group("See what a policy lets an agent do.")
agents = _group("See which agents there are.")
workflow = _group("Check a workflow file, or list the tasks of any run.")
task = _group("See what one delegate was given and allowed.")
inspect = _group("See an MCP server's tools and trust, or an agent's permissions.")
inspect.add_typer(_agent := _group("See an agent's permissions."), name="agent")
inspect.add_typer(_mcp := _group("See an MCP server's tools and trust."), name="mcp")


@permissions.command("inspect")
@_agent.command("permissions")
def inspect_permissions(
    agent: Annotated[str, typer.Argument(metavar="AGENT", help="The agent's name in the policy.")],
    policy: PolicyOption = None,
    format: FormatOption = TextOrJson.text,
) -> None:
    """Show what an agent can reach, by itself and through its delegates."""
    from mawl.policy_tools import inventory
    from mawl.report.authority import print_permissions

    loaded = _policy(policy)
    if loaded is None:
        raise MawlError("no policy: give --policy FILE, or set MAWL_POLICY")
    emit(print_permissions, inventory.permissions(loaded, agent), format)


@_mcp.command("server")
def inspect_server(
    server: Annotated[
        str | None,
        typer.Argument(
            metavar="[ID]", help="The server's name, or part of its address. The default is every server."
        ),
    ] = None,
    policy: PolicyOption = None,
    runs: RunsOption = None,
    format: FormatOption = TextOrJson.text,
) -> None:
    """Show each MCP server's trust, and the tools that recorded runs called on it."""
    from mawl.policy_tools import inventory
    from mawl.report.authority import print_servers

    loaded = _policy(policy)
    emit(print_servers, {"servers": inventory.servers(loaded, _runs(runs, loaded), server)}, format)


@agents.command("list")
def list_agents(
    file: Annotated[
        Path | None, typer.Argument(metavar="[WORKFLOW]", help="List this workflow's agents instead.")
    ] = None,
    policy: PolicyOption = None,
    runs: RunsOption = None,
    format: FormatOption = TextOrJson.text,
) -> None:
    """List the agents that the policy names or that have run, or those of a workflow."""
    if file:
        if runs:
            raise MawlError("--run lists the agents that ran, and a workflow those that it has; give one")
        _list_roster(file, format)
        return
    from mawl.policy_tools import inventory
    from mawl.report.authority import print_agents

    loaded = _policy(policy)
    emit(print_agents, {"agents": inventory.agents(loaded, _runs(runs, loaded))}, format)


def _list_roster(file: Path, format: TextOrJson) -> None:
    from mawl import workflows
    from mawl.report.authority import print_agents
    from mawl.report.terminal import console_for, plain, show, table

    roster = workflows.load(file).roster()
    if format is TextOrJson.json:
        emit(print_agents, {"agents": roster}, format)
        return
    columns = ("name", "role", "prompt", "model", "tools", "delegates_to")
    grid = table(*(column.replace("_", " ") for column in columns))
    for agent in roster:
        cells = (agent[column] or "" for column in columns)
        grid.add_row(*(plain(cell if isinstance(cell, str) else ", ".join(cell)) for cell in cells))
    with reporting.writing(None) as out:
        show(console_for(out), grid)


@workflow.command("policy")
def workflow_policy(
    file: Annotated[Path, typer.Argument(metavar="WORKFLOW", help="A workflow file.")],
    patch: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE", help="An RFC 7396 merge patch to apply first. Repeatable."),
    ] = None,
    format: FormatOption = TextOrJson.text,
) -> None:
    """Check a workflow, and print the policy that it compiles to."""
    import yaml

    from mawl import workflows

    written = workflows.load(file, patch or ()).policy.model_dump(exclude_unset=True)
    with reporting.writing(None) as out:
        if format is TextOrJson.json:
            print(json.dumps(written, indent=2), file=out)
        else:
            yaml.safe_dump(
                written, out, sort_keys=False, default_flow_style=None, allow_unicode=True, width=110
            )


@workflow.command("schema")
def workflow_schema() -> None:
    """Print the JSON Schema of a workflow file."""
    from mawl.workflows.spec.schema import Spec

    reporting.print_schema(Spec)


@workflow.command("inspect")
def inspect_workflow(
    run: Annotated[str, typer.Argument(metavar="[RUN]", help=flags.RUN_HELP)] = "last",
    only: OnlyOption = None,
    format: FormatOption = TextOrJson.text,
) -> None:
    """Which agent spent what? List a run's tasks: who asked whom, how each ended and what it used."""
    from mawl.policy_tools import inventory
    from mawl.report.authority import print_workflows

    run, only = reporting.narrowed(run, only)
    chosen = reporting.only(read_runs([run]), only)
    emit(print_workflows, {"runs": list(map(inventory.workflow, chosen))}, format)


@task.command("inspect")
def inspect_task(
    id: Annotated[
        str, typer.Argument(metavar="ID", help="A task's id or its start, from `mawl workflow inspect`.")
    ],
    runs: RunsOption = None,
    format: FormatOption = TextOrJson.text,
) -> None:
    """What was a delegate given? Show one task's context, authority and budget."""
    from mawl.policy_tools import inventory
    from mawl.report.authority import print_task

    emit(print_task, inventory.task(_runs(runs, None), id), format)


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
