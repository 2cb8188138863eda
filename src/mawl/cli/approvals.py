"""`mawl approvals list`, `approve` and `deny`."""

from __future__ import annotations

import getpass
from typing import Annotated

import typer

from mawl.cli.flags import ByOption, FormatOption, StateUrlOption
from mawl.cli.reporting import TextOrJson, emit
from mawl.cli.state import address_of

app = typer.Typer(no_args_is_help=True, help="List and answer the calls that wait for a person.")
Id = Annotated[str, typer.Argument(help="The call's id, as `mawl approvals list` shows it.")]


def who(name: str | None) -> str:
    from mawl.report.phrases import clean

    try:
        return clean(name or getpass.getuser(), 200)
    except (KeyError, OSError):  # a container's user may have no name
        return "unknown"


@app.command("list")
def list_waiting(state_url: StateUrlOption = None, format: FormatOption = TextOrJson.text) -> None:
    """List the calls that wait, oldest first."""
    from mawl.approvals import queue
    from mawl.policy_tools.stored_state import naming_faults, open_existing
    from mawl.report.operations import print_waiting

    store = open_existing(address_of(state_url), or_empty=True)
    with naming_faults(store):
        calls = queue.waiting(store)
    emit(print_waiting, {"store": store.name, "approvals": list(map(queue.describe, calls))}, format)


@app.command()
def approve(
    id: Id, by: ByOption = None, state_url: StateUrlOption = None, format: FormatOption = TextOrJson.text
) -> None:
    """Let a call run, once, with the arguments shown, if the policy still allows it."""
    _answer(id, True, by, state_url, format)


@app.command()
def deny(
    id: Id, by: ByOption = None, state_url: StateUrlOption = None, format: FormatOption = TextOrJson.text
) -> None:
    """Refuse a call that waits."""
    _answer(id, False, by, state_url, format)


def _answer(id: str, approved: bool, by: str | None, state_url: str | None, format: TextOrJson) -> None:
    from mawl.approvals import queue
    from mawl.policy_tools.stored_state import naming_faults, open_existing
    from mawl.report.operations import print_answered

    store, by = open_existing(address_of(state_url), or_empty=True), who(by)
    with naming_faults(store):
        call = queue.answer(store, id.strip(), approved, by)
    emit(print_answered, {"approved": approved, "by": by, "approval": queue.describe(call)}, format)
