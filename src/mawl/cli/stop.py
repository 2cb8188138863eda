"""`mawl stop` and `mawl resume`."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Annotated

import typer

from mawl.cli.approvals import who
from mawl.cli.flags import ByOption, FormatOption, StateUrlOption, shared
from mawl.cli.reporting import TextOrJson, emit
from mawl.cli.state import address_of
from mawl.errors import MawlError

if TYPE_CHECKING:
    from mawl.state import StateStore

Agent = Annotated[
    str | None, shared("--agent", "That includes all that it delegates to. A glob names several.")
]
Tool = Annotated[str | None, shared("--tool", "A glob names several.")]
Conversation = Annotated[str | None, shared("--conversation")]
User = Annotated[str | None, shared("--user")]
Tenant = Annotated[str | None, shared("--tenant")]


def stop(
    agent: Agent = None,
    tool: Tool = None,
    conversation: Conversation = None,
    user: User = None,
    tenant: Tenant = None,
    reason: Annotated[
        str | None,
        typer.Option(
            metavar="TEXT",
            help="Why the calls are stopped, which is required. The model is told, and the span says it.",
        ),
    ] = None,
    by: ByOption = None,
    listing: Annotated[bool, typer.Option("--list", help="Only list the stops that are in force.")] = False,
    state_url: StateUrlOption = None,
    format: FormatOption = TextOrJson.text,
) -> None:
    """Have running apps refuse calls, within two seconds.

    It refuses those that match all the filters, held ones too. With no filter, it refuses every call.
    """
    from mawl.policy import stops
    from mawl.policy_tools.stored_state import naming_faults, open_existing
    from mawl.report.operations import described_stop, print_stops
    from mawl.report.phrases import clean

    filters = _filters(agent=agent, tool=tool, conversation=conversation, user=user, tenant=tenant)
    if listing and (filters or reason):
        raise MawlError("--list stops nothing, and takes no filter or reason.")
    if not listing and not (reason := clean(reason or "", 500).strip()):
        raise MawlError("Say why, with --reason.")
    store = open_existing(address_of(state_url), or_empty=True) if listing else _writable(state_url)
    with naming_faults(store):
        placed = stops.place(store, filters, reason, who(by)) if reason else None
        in_force = list(map(described_stop, stops.in_force(store)))
    done = {"stopped": described_stop(placed, filters)} if placed else {}
    emit(print_stops, {"store": store.name, **done, "stops": in_force}, format)


def resume(
    agent: Agent = None,
    tool: Tool = None,
    conversation: Conversation = None,
    user: User = None,
    tenant: Tenant = None,
    id: Annotated[
        str | None,
        typer.Option(
            "--id", metavar="ID", help="A stop's id from `mawl stop --list`, in place of its filters."
        ),
    ] = None,
    state_url: StateUrlOption = None,
    format: FormatOption = TextOrJson.text,
) -> None:
    """Lift a stop: the one that has just these filters."""
    from mawl.policy import stops
    from mawl.policy_tools.stored_state import naming_faults, open_existing
    from mawl.report.operations import described_stop, print_stops

    filters = _filters(agent=agent, tool=tool, conversation=conversation, user=user, tenant=tenant)
    if id is not None and filters:
        raise MawlError("Give --id or filters, not both.")
    store = open_existing(address_of(state_url), or_empty=True)
    with naming_faults(store):
        lifted = stops.lift(store, filters if id is None else id.strip())
        in_force = list(map(described_stop, stops.in_force(store)))
    if lifted is None:
        raise MawlError(
            f"{store.name} has no such stop. `mawl stop --list` shows the {len(in_force)} that it has."
        )
    emit(
        print_stops,
        {"store": store.name, "resumed": described_stop(lifted, filters), "stops": in_force},
        format,
    )


def _filters(**given: str | None) -> dict[str, str]:
    for name, value in given.items():
        if value is not None and not (value.strip() and value.isprintable()):
            raise MawlError(f"--{name} is empty, or has an invisible character.")
    return {name: value for name, value in given.items() if value is not None}


def _writable(url: str | None) -> StateStore:
    """A stop in a store that no app reads would look like a success."""
    from mawl.policy_tools.stored_state import open_existing

    address = address_of(url)
    if address.file and not os.path.exists(address.file):  # noqa: PTH110 - never raises
        folder = next(parent for parent in address.file.parents if os.path.exists(parent))  # noqa: PTH110
        if (
            address.kind == "local"
            and hasattr(os, "geteuid")
            and folder.stat().st_uid not in (0, os.geteuid())
        ):
            raise MawlError(
                f"{folder} is another user's, whose apps could not read a store of yours. Run as them."
            )
        if address.kind == "sqlite" or os.environ.get("MAWL_STORE"):
            return address.open()
    return open_existing(address, or_empty=True)
