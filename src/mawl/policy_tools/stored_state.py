"""Finds, describes and clears stored state by what a person knows of it, for `mawl state`."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import partial
from importlib import metadata
from math import inf
from typing import Any

from mawl.approvals import queue
from mawl.context.charges import CONVERSATION, RUN
from mawl.context.stored import PROTECTED, all_pages
from mawl.context.stored_origins import ORIGINS
from mawl.errors import MawlError
from mawl.policy import stops
from mawl.policy.subjects import argument_key
from mawl.state import Address, State, StateError, StateStore, Subject, Transaction
from mawl.state.transactions import DamagedRecord

KEY_FORMS = "user=ann, args.order_id=4417, conversation=c-17, tool=send_refund, all, or a key that show lists"
_PAIR = r"([^\s=:,]+)[=:]"


def open_existing(address: Address, *, or_empty: bool = False) -> StateStore:
    """Looking at a store must not make one. `or_empty` accepts a local store that has had no state yet."""
    if address.kind == "memory":
        raise MawlError("State in memory is private to its process, so there is nothing to look at.")
    is_local = address.kind == "local" and os.path.isdir(address.place)  # noqa: PTH112 - never raises
    if address.file and not os.path.exists(address.file) and not (or_empty and is_local):  # noqa: PTH110
        raise MawlError(
            f"There is no state store at {address.file}. Name one with --state-url or MAWL_STORE."
        )
    return address.open()


@contextmanager
def naming_faults(store: StateStore) -> Iterator[None]:
    """For a command, whose user may be told which store has failed."""
    try:
        yield
    except StateError as error:
        raise MawlError(f"The state store {store.name} cannot be used: {error}.") from None


def records(store: StateStore, key: str | None, tenant: str | None) -> Iterator[dict[str, Any]]:
    """Those that a key names, or all of them."""
    with naming_faults(store):
        for stored_key in store.keys() if key is None else store.transact(partial(_keys, key, tenant)):
            try:
                state = store.transact(partial(Transaction.read_key, key=stored_key))
            except DamagedRecord:
                yield {"key": stored_key, "per": "damaged", "expires": None, "totals": []}
            else:
                if state.expires and state.per not in (PROTECTED, ORIGINS, queue.PER, stops.SUBJECT.per):
                    yield _described(stored_key, state, store.now())


def reset(store: StateStore, key: str, tenant: str | None) -> list[dict[str, Any]]:
    """Delete the records that a key names, and return them as they were."""
    found = list(records(store, key, tenant))

    def delete(transaction: Transaction) -> None:
        for subject in () if _is_stored_key(key) else _subjects(key, tenant):
            for part in _parts(transaction, subject):
                transaction.delete(transaction.key(part))
        for record in found:
            transaction.delete(record["key"])

    with naming_faults(store):
        store.transact(delete)
    return found


def _parts(transaction: Transaction, subject: Subject) -> list[Subject]:
    """The further records of a conversation."""
    try:
        state = transaction.read(subject)
    except DamagedRecord:
        return []
    return [*all_pages(subject, state), *([subject.part(RUN, state.last_run)] if state.last_run else [])]


def _is_stored_key(key: str) -> bool:
    return re.fullmatch("[0-9a-f]{32}", key) is not None


def _keys(key: str, tenant: str | None, transaction: Transaction) -> list[str]:
    return [key] if _is_stored_key(key) else list(dict.fromkeys(map(transaction.key, _subjects(key, tenant))))


def _subjects(key: str, tenant: str | None) -> list[Subject]:
    if key == "all":
        return [Subject.of(tenant, "all")]
    before, *rest = re.split(rf"(?:^|, ?){_PAIR}", key)
    if before or not rest:
        raise MawlError(f"{key!r} is not a key. Write one such as {KEY_FORMS}.")
    given = dict(zip(rest[::2], rest[1::2], strict=True))
    if list(given) == ["tool"]:
        return [Subject.of(None, "tool", given["tool"])]
    paths = {name if "." in name else f"context.{name}": value for name, value in given.items()}
    if list(paths) == ["context.conversation"]:
        return _conversations(paths["context.conversation"], tenant)
    tenant = paths.get("context.tenant", tenant)
    values = {path: (argument_key(v) or "") if path.startswith("args.") else v for path, v in paths.items()}
    return [Subject.of(tenant, ", ".join(sorted(values)), *(values[path] for path in sorted(values)))]


def _conversations(name: str, tenant: str | None) -> list[Subject]:
    """One that a scope has named, and each framework's. Slashes part a namespace from its id."""
    frameworks = [entry.name for entry in metadata.entry_points(group="mawl.instrumentations")]
    names = [(framework, "", *parts) for framework in frameworks for parts in ([name], name.split("/"))]
    return [Subject.of(tenant, CONVERSATION, *values) for values in [(name,), *names]]


def _described(key: str, state: State, now: float) -> dict[str, Any]:
    totals = [
        {
            "what": measure.what,
            "of": measure.name or measure.agent,
            "total": str(total.since(now - total.windows[-1])),
            "since": _moment(entries[0][0]) if total.windows[-1] < inf else None,
            "last": _moment(entries[-1][0]),
        }
        for measure, total in state.all_totals()
        if (entries := total.entries(now - total.windows[-1]))
    ]
    others = {
        "tainted": bool(state.tainted_by),
        "protected_texts": state.mark_count,
        "handed_by": state.handed_by,
        "failures": state.breaker[0],
    }
    known = {name: value for name, value in others.items() if value}
    return {"key": key, "per": state.per, "expires": _moment(state.expires), "totals": totals, **known}


def _moment(seconds: float) -> str | None:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="seconds") if 0 < seconds < inf else None
