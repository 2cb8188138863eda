"""`mawl state show` and `reset`."""

from __future__ import annotations

from itertools import islice
from typing import TYPE_CHECKING, Annotated

import typer

from mawl.cli.flags import FormatOption, StateUrlOption, shared
from mawl.cli.reporting import TextOrJson, emit
from mawl.errors import MawlError

if TYPE_CHECKING:
    from mawl.state import Address

app = typer.Typer(no_args_is_help=True, help="Read and clear the totals that policies have stored.")
_KEY = "Whose state, such as user=ann, args.order_id=4417, conversation=c-17, tool=send_refund or all."
Tenant = Annotated[str | None, shared("--tenant", "The key is looked for within it.")]


@app.command()
def show(
    key: Annotated[str | None, typer.Argument(help=f"{_KEY} The default is everyone's.")] = None,
    tenant: Tenant = None,
    state_url: StateUrlOption = None,
    limit: Annotated[int, shared("--limit", "It counts records.")] = 100,
    format: FormatOption = TextOrJson.text,
) -> None:
    """Show stored totals, taint and breakers."""
    from mawl.policy_tools import stored_state
    from mawl.report.stored_state import print_records

    if tenant is not None and key is None:
        raise MawlError("The store holds tenants only as digests, so --tenant needs a key.")
    store = stored_state.open_existing(address_of(state_url))
    records = iter(stored_state.records(store, key, tenant))
    found = list(islice(records, limit or None))
    more = next(records, None) is not None
    emit(print_records, {"store": store.name, "records": found, "more": more}, format)


@app.command()
def reset(
    key: Annotated[str, typer.Argument(help=_KEY)],
    tenant: Tenant = None,
    state_url: StateUrlOption = None,
    format: FormatOption = TextOrJson.text,
) -> None:
    """Clear what is stored under a key, so that its totals start from nothing."""
    from mawl.policy_tools import stored_state
    from mawl.report.stored_state import print_reset

    store = stored_state.open_existing(address_of(state_url))
    if not (found := stored_state.reset(store, key, tenant)):
        advice = "" if tenant else " If it has a tenant, add --tenant."
        raise MawlError(f"{store.name} has nothing under {key!r}.{advice}")
    emit(print_reset, {"store": store.name, "records": found}, format)


def address_of(url: str | None) -> Address:
    from mawl.state import Address

    return Address.parse(url, "--state-url") if url else Address.default()
