"""Monitors: measures of a run that raise an alarm, once, when they pass a threshold."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from math import inf
from typing import NamedTuple

from mawl import state
from mawl.decisions import Check, Decision
from mawl.policy.request import Request
from mawl.policy.schema import Monitor, MonitorName
from mawl.policy.subjects import Grouping
from mawl.policy.totals import total_of

Measure = Callable[[Request, Decision], float]
# What `high_cost` reads. Unlike a budget's cost, it holds no estimates.
COST, COST_GROUPING = state.Measure("billed_usd"), Grouping(crosses_turns=False)


class Alarm(NamedTuple):
    monitor: str
    value: float
    threshold: float
    stops: bool


def _tally(request: Request, *key: object) -> int:
    tallies = request.actor.run.tallies
    tallies[key] = tallies.get(key, 0) + 1
    return tallies[key]


def _refusals(*checks: Check) -> Measure:
    return lambda request, decision: _tally(request, checks) if decision.rule in checks else 0


def _same_calls(request: Request, _: Decision) -> float:
    if request.kind == "model" or request.key is None:
        return 0
    return _tally(request, "same", request.actor.name, request.name, request.key)


def _cost(request: Request) -> float:
    return float(total_of(request, COST_GROUPING.places(request, lambda _: {}), COST, -inf))


def _growth(request: Request, _: Decision) -> float:
    if request.kind != "model":
        return 0
    request.actor.first_input_size = request.actor.first_input_size or request.size
    return request.size / (request.actor.first_input_size or 1)


# Each monitor's measure, taken as a call is decided, and its default threshold.
MONITORS: dict[MonitorName, tuple[Measure, float]] = {
    "excessive_delegation": (
        lambda r, _: r.actor.run.tasks + (r.kind == "delegate" and not r.starts_root),
        10,
    ),
    "privilege_escalation": (_refusals(Check.CEILING, Check.NO_GRANT, Check.SERVER), 0),
    "secret_exposure": (_refusals(Check.CONTEXT, Check.SECRET), 0),
    "high_cost": (lambda r, _: _cost(r), 1.0),
    "loop": (_same_calls, 3),
    "tool_abuse": (lambda r, _: _tally(r, "tool", r.name) if r.kind == "tool" else 0, 20),
    "context_growth": (_growth, 10),
    "excessive_retries": (lambda r, _: r.actor.failures.get(r.name, 0), 3),
}


def watch(
    watched: list[tuple[MonitorName, Monitor]], request: Request, decision: Decision
) -> Iterator[Alarm]:
    values = {name: MONITORS[name][0](request, decision) for name in dict(watched)}
    for name, monitor in watched:
        threshold = MONITORS[name][1] if monitor.threshold is None else monitor.threshold
        if values[name] > threshold and _tally(request, "alarm", name, id(monitor)) == 1:
            yield Alarm(name, values[name], threshold, monitor.stop)
