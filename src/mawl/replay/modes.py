"""What each mode does with a recorded call. A dry run lists these very answers."""

from __future__ import annotations

from collections.abc import Collection
from typing import Literal, NamedTuple

from mawl.replay.records import Record

Mode = Literal["exact", "model-rerun", "tool-rerun"]
MODES: tuple[Mode, ...] = ("exact", "model-rerun", "tool-rerun")


class Plan(NamedTuple):
    action: Literal["serve", "run", "refuse"]
    why: str = ""


DELEGATES = Plan("run", "it delegates")
MAY_ACT = Plan("serve", "it delegates, but its code may do more")
DENIED = Plan("refuse", "it was denied")
MARKED = "its input holds a redaction marker"


def may_change_things(effects: Collection[str] | None) -> bool:
    return effects is not None and not set(effects) <= {"read"}


def plan(
    record: Record,
    mode: Mode,
    allowed: Collection[str],
    *,
    effects: Collection[str] | None,
    marked: bool,
    only_delegates: bool,
) -> Plan:
    """`effects` is what the tool is declared to do. `marked` says that its input is partly redacted."""
    call = record.call
    if call.turned_away:
        return DENIED if call.denial else Plan("serve", "it was held at the gate")
    if call.kind == "agent":
        return Plan("run")
    if call.kind == "model":
        if ungated := [name for name in record.ungated if name not in allowed]:
            return Plan("refuse", f"it asks for {', '.join(ungated)}, which the gate never saw")
        if mode != "model-rerun":
            return Plan("serve")
        return Plan("refuse", MARKED) if marked else Plan("run")
    named = call.name in allowed
    if call.delegates or call.hands_off:
        # A framework's own hand-off is nothing but its body, so it cannot be served.
        otherwise: Literal["serve", "refuse"] = "serve" if call.delegates or not only_delegates else "refuse"
        if may_change_things(effects) and not named:
            return Plan(otherwise, "it delegates, but is declared to have side effects")
        if marked:
            return Plan(otherwise, MARKED)
        return DELEGATES if only_delegates or named or effects is not None else MAY_ACT
    if mode != "tool-rerun":
        return Plan("serve")
    if not named and (effects is None or may_change_things(effects)):
        return Plan("serve", "it is not declared read-only")
    return Plan("serve", MARKED) if marked else Plan("run", "it is allowed" if named else "it is read-only")
