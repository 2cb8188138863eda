"""The totals that one call is decided on, and how a refusal speaks of them."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from decimal import Decimal
from math import ceil

from mawl.context import charges
from mawl.context.charges import Place
from mawl.policy.request import Request
from mawl.policy.subjects import Facts, Grouping
from mawl.state import Measure, State, Total
from mawl.state.totals import ZERO, added, subtract

Selector = Callable[[State], Iterable[Total]]
_NOTHING = State()


def state_at(request: Request, place: Place) -> State:
    """As the call is being decided on it, or else as the run last read it."""
    state = request.actor.run.state
    if request.states and place in request.states:
        return request.states[place]
    if place is None:
        return state.own
    loaded = (stored.state for stored in request.actor.stored if stored.subject == place)
    return next(loaded, None) or state.last_read.get(place, _NOTHING)


def total_of(request: Request, places: Iterable[Place], measure: Measure, start: float) -> Decimal:
    return max([total.since(start) for total in totals_of(request, places, measure)], default=ZERO)


def totals_of(request: Request, places: Iterable[Place], measure: Measure) -> list[Total]:
    """One measure, in each place that has it."""
    found = []
    for place in places:
        place, there = charges.locate(place, measure)
        if total := state_at(request, place).find(there):
            found.append(total)
    return found


def explain(
    request: Request,
    facts: Facts,
    grouping: Grouping,
    label: str,
    select: Selector,
    passes: Callable[[Decimal], bool],
) -> str:
    """Say what a total is, and when it will have fallen enough that the call `passes`."""
    places, start = grouping.places(request, facts), grouping.start(request.at)
    if not places:
        return f"It is counted for each {grouping.missing(request, facts)}, and this call has none."
    each = (
        [e for total in select(state_at(request, place)) for e in total.entries(start)] for place in places
    )
    entries = sorted(max(each, key=lambda found: added(amount for _, amount in found)))
    total = added(amount for _, amount in entries)
    said = f"{label} so far: {_shown(total)}."
    if grouping.window is None or not passes(ZERO):
        return f"{said} Waiting will not help."
    unknown = sum(amount.is_infinite() for _, amount in entries)
    rest = added(amount for _, amount in entries if amount.is_finite())
    for at, amount in entries:
        unknown, rest = (unknown, subtract(rest, amount)) if amount.is_finite() else (unknown - 1, rest)
        if not unknown and passes(rest):
            free = grouping.window.releases(at)
            moment = datetime.fromtimestamp(ceil(free), UTC)
            return f"{said} It frees up in {_duration(free - request.at)}, at {moment:%Y-%m-%d %H:%M:%S} UTC."
    return said


def _shown(total: Decimal) -> str:
    if total.is_infinite():
        return "not known"
    return f"{total:.6f}".rstrip("0").rstrip(".") if total.adjusted() < 30 else f"{total:.6g}"


def _duration(seconds: float) -> str:
    for unit, length in ("days", 86400), ("hours", 3600), ("minutes", 60):
        if seconds >= 2 * length:
            return f"{ceil(seconds / length)} {unit}"
    return f"{ceil(seconds)} s"
