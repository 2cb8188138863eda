"""Held calls and stops, for the terminal."""

from __future__ import annotations

import json
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

from rich.console import Console
from rich.text import Text

from mawl.approvals.visible import visible
from mawl.report.phrases import duration
from mawl.state import Stop


def print_waiting(console: Console, found: dict[str, Any]) -> None:
    for call in found["approvals"]:
        left = (datetime.fromisoformat(call["until"]) - datetime.now(UTC)).total_seconds()
        _print_call(console, call, f"{duration(max(left, 1))} left")
    if not found["approvals"]:
        _say(console, f"No call is waiting in {found['store']}.")


def print_answered(console: Console, found: dict[str, Any]) -> None:
    _print_call(
        console, found["approval"], f"{'approved' if found['approved'] else 'denied'} by {found['by']}"
    )


def _print_call(console: Console, call: dict[str, Any], state: str) -> None:
    _say(
        console,
        f"{call['id']}  {' > '.join(call['chain']) or call['agent']}: {call['name']}  {state}",
        "bold",
    )
    _say(console, f"  arguments  {json.dumps(call['arguments'], ensure_ascii=False)}")
    if call["scope"]:
        _say(console, f"  for        {json.dumps(call['scope'], ensure_ascii=False)}")
    _say(console, f"  rule       {': '.join(filter(None, (call['rule'], call['reason'])))}")
    for one in call["sources"] or ():
        places = ", ".join(one["places"]) or (
            "the policy or the scope" if one["trusted"] else "nothing seen before"
        )
        trust = "" if one["trusted"] else ", which is not trusted for it"
        value = json.dumps(one["value"], ensure_ascii=False)
        _say(console, f"  target     {one['argument']} {value} is from {places}{trust}")


def described_stop(stop: Stop, given: Mapping[str, str] | None = None) -> dict[str, Any]:
    """A store has ids only as digests, so they are None unless they are `given`."""
    since = datetime.fromtimestamp(stop.since, UTC).isoformat(timespec="seconds")
    filters = stop.names | dict.fromkeys(stop.digests) | dict(given or {})
    return {"id": stop.id, "filters": filters, "reason": stop.reason, "by": stop.by, "since": since}


def print_stops(console: Console, found: dict[str, Any]) -> None:
    for done in "stopped", "resumed":
        if stop := found.get(done):
            _say(console, f"{done.capitalize()} {_calls(stop)}, in {found['store']}.")
    _say(console, "Stops in force:" if found["stops"] else f"No stop is in force in {found['store']}.")
    for stop in found["stops"]:
        since = f"{stop['since'][:16].replace('T', ' ')} UTC"
        _say(console, f"  {stop['id']}  {_calls(stop)}  by {stop['by']} since {since}: {stop['reason']}")


def _calls(stop: dict[str, Any]) -> str:
    filters = (f"one {key}" if value is None else f"{key} {value}" for key, value in stop["filters"].items())
    return f"the calls of {' and '.join(filters)}" if stop["filters"] else "every call"


def _say(console: Console, text: str, style: str = "") -> None:
    """Nothing is cut, since a person approves just what they see."""
    console.print(Text(visible(text), style), soft_wrap=True)
