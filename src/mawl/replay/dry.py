"""A dry run: what each mode would do with each recorded call."""

from __future__ import annotations

import json
from collections.abc import Collection
from typing import TYPE_CHECKING

from mawl.content import is_redacted
from mawl.replay import modes
from mawl.replay.modes import MODES, Mode, Plan
from mawl.replay.records import CallData, Lacking, Record
from mawl.replay.sources import Recording
from mawl.report.phrases import clean

if TYPE_CHECKING:
    from mawl.policy import Policy

Listing = dict[Record, dict[Mode, Plan | None]]  # None: the call is inside one that does not run


def plan_all(recording: Recording, allowed: Collection[str], policy: Policy | None) -> Listing:
    from mawl.policy.directory import Directory

    directory = Directory(policy) if policy else None
    listing: Listing = {}
    for record in recording.records:
        call, plans = record.call, listing.setdefault(record, {})
        declared = directory.tool(call.name).effects if directory and call.kind == "tool" else None
        effects, marked = call.effects if declared is None else declared, _is_marked(call)
        for mode in MODES:
            around = listing[record.parent][mode] if record.parent else Plan("run")
            reached = around is not None and around.action == "run"
            plans[mode] = (
                modes.plan(
                    record, mode, allowed, effects=effects, marked=marked, only_delegates=call.only_delegates
                )
                if reached
                else None
            )
    return listing


def _is_marked(call: CallData) -> bool:
    try:
        return is_redacted(call.input_json().decode())
    except Lacking:
        return is_redacted(bytes(call.written_input).decode())


def as_json(listing: Listing) -> str:
    calls = [
        {
            "kind": record.call.kind,
            "name": record.call.name,
            "agents": record.call.agents,
            "span_id": record.span.span_id,
            "modes": {mode: plan and plan._asdict() for mode, plan in plans.items()},
        }
        for record, plans in listing.items()
    ]
    return json.dumps({"schema": 1, "mode": "dry-run", "calls": calls}, indent=2)


def as_text(listing: Listing) -> str:
    rows = [["call", *MODES, ""]]
    depths: dict[Record | None, int] = {None: -1}
    for record in (r for root in listing if root.parent is None for r in (root, *root.within())):
        depth = depths[record] = depths[record.parent] + 1
        plans = listing[record].values()
        reasons = "; ".join(dict.fromkeys(plan.why for plan in plans if plan and plan.why))
        name = f"{'  ' * depth}{record.call.kind} {clean(record.call.name, 60)}"
        rows.append([name, *(plan.action if plan else "-" for plan in plans), clean(reasons)])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
