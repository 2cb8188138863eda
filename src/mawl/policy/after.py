"""An `after` gate: an earlier call that must have succeeded."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from decimal import Decimal
from itertools import accumulate

from mawl.content import encode
from mawl.context import charges
from mawl.context.charges import Charge, Place
from mawl.decisions import Check
from mawl.policy import totals, windows
from mawl.policy.conditions import compile_conditions, dig
from mawl.policy.globs import matcher
from mawl.policy.guards import Breach
from mawl.policy.request import Request
from mawl.policy.schema import After
from mawl.policy.subjects import Facts, Grouping, exact_key
from mawl.state import Measure
from mawl.state.totals import ONE, OPENED, SUCCEEDED, USED, ZERO, add


class Gate:
    """One that only names a tool asks whether that has ever succeeded. Any other is bound: it counts the
    calls that have opened it, and those that have used it, for each set of equal arguments.
    """

    def __init__(self, guarded: str, spec: After, facts: Facts) -> None:
        """`guarded` is the name or glob that it is written under."""
        self.spec, self._facts = spec, facts
        self.guards, self.opened_by = matcher(guarded), matcher(spec.tool)
        self.is_bound = bool(spec.pairs or spec.when or spec.within or spec.once)
        self.grouping = Grouping(
            (), windows.window(spec.within, None, "UTC"), crosses_turns=bool(spec.within)
        )
        self.conditions = compile_conditions(spec.when)
        pairs = sorted(spec.pairs, key=lambda pair: pair[1])
        self.mine = [tuple(mine.split(".")) for mine, _ in pairs]
        self.theirs = [tuple(theirs.split(".")) for _, theirs in pairs]
        self._identity = encode([guarded, spec.tool, self.theirs, sorted(spec.when.items())])
        self._breach = Breach(Check.AFTER, _reason(spec))

    # The call that it guards.

    def reads(self, request: Request) -> Iterable[Place]:
        places = self.grouping.places(request, self._facts)
        if not self.is_bound:
            return places
        key = self._key(request, self.mine)
        return [charges.locate(place, Measure(OPENED, name=key))[0] for place in places] if key else ()

    def breach(self, request: Request) -> Breach | None:
        is_open = self._opened_at(request) is not None if self.is_bound else self._has_succeeded(request)
        return None if is_open else self._breach

    def charges(self, request: Request) -> Iterator[Charge]:
        """A use bears the time of the call that it uses up, so that the two leave the window together."""
        key = self._key(request, self.mine) if self.spec.once else None
        if key and (at := self._opened_at(request)) is not None:
            yield from self._count(request, Measure(USED, name=key), at)

    def _has_succeeded(self, request: Request) -> bool:
        states = (totals.state_at(request, place) for place in self.grouping.places(request, self._facts))
        stored = (measure.name for state in states for measure in state.totals.get(SUCCEEDED, ()))
        return any(map(self.opened_by, (*request.actor.run.state.succeeded, *stored)))

    def _opened_at(self, request: Request) -> float | None:
        """The time of the oldest call that still opens it for these arguments."""
        if (key := self._key(request, self.mine)) is None:
            return None
        places, start = self.grouping.places(request, self._facts), self.grouping.start(request.at)
        used = totals.total_of(request, places, Measure(USED, name=key), start) if self.spec.once else ZERO
        found = totals.totals_of(request, places, Measure(OPENED, name=key))
        entries = max(found, key=lambda total: total.since(start)).entries(start) if found else []
        counts: Iterator[Decimal] = accumulate((count for _, count in entries), add)
        return next((at for (at, _), count in zip(entries, counts, strict=True) if count > used), None)

    # The call that opens it.

    def opening(self, request: Request) -> Measure | None:
        """What this call's success would add to. Ask before it runs, since it may change its arguments."""
        if not self.is_bound:
            return Measure(SUCCEEDED, kind="tool", name=request.tool or "")
        asked = (condition for condition in self.conditions if condition.source == "args")
        fits = all(condition.test(dig(request.arguments, condition.keys)) for condition in asked)
        return Measure(OPENED, name=key) if fits and (key := self._key(request, self.theirs)) else None

    def accepts(self, result: object) -> bool:
        asked = [condition for condition in self.conditions if condition.source == "result"]
        readings = [result]
        if asked and isinstance(result, str):  # most frameworks turn a result into JSON text
            with suppress(ValueError, RecursionError):
                readings.append(json.loads(result))
        return any(all(condition.test(dig(read, condition.keys)) for condition in asked) for read in readings)

    def open(self, request: Request, opening: Measure, now: float) -> Iterator[Charge]:
        counted = self._count(request, opening, now)
        return (charge for charge in counted if self.is_bound or charge.place)

    def _count(self, request: Request, measure: Measure, at: float) -> Iterator[Charge]:
        places = self.grouping.places(request, self._facts)
        return (self.grouping.charge(place, measure, ONE, at) for place in places)

    def _key(self, request: Request, paths: list[tuple[str, ...]]) -> str | None:
        """Unlike `per`, it does not fold case: that would let the check of one id pass for another's."""
        values = [_comparable(dig(request.arguments, keys)) for keys in paths]
        if not all(values):
            return None
        return hashlib.blake2b(self._identity + ascii(values).encode(), digest_size=16).hexdigest()


def _comparable(value: object) -> str | None:
    """As `exact_key`, and a list or mapping as its JSON."""
    if not isinstance(value, list | tuple | dict):
        return exact_key(value)
    return f"\0{json.dumps(json.loads(encode(value)), sort_keys=True)}"


def _reason(spec: After) -> str:
    terms = [
        f"with the same {' and '.join(mine for mine, _ in spec.pairs)}" if spec.pairs else "",
        f"with the right {' and '.join(spec.when)}" if spec.when else "",
        f"within the last {spec.within}" if spec.within else "",
        "once for each call" if spec.once else "",
    ]
    return ", ".join([f"{spec.tool} must succeed first", *filter(None, terms)]) + "."
