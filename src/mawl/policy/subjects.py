"""Whose total a call counts toward: a policy's `per`, worked out for one call."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal
from math import inf
from typing import Self

from mawl.context import charges
from mawl.context.charges import Charge, Place
from mawl.policy import windows
from mawl.policy.conditions import UNKNOWN, as_text, dig, number, parse_path
from mawl.policy.request import FACTS, Request
from mawl.policy.schema import Totalled
from mawl.state import Measure, Subject
from mawl.state.totals import decimal

Facts = Callable[[Request], dict[str, object]]
_NUMBER = re.compile(r"[-+]?[0-9]{1,100}(\.[0-9]{0,100})?")
_CONVERSATION = ("conversation",), ("context.conversation",)


@dataclass(frozen=True, slots=True)
class Grouping:
    """Whose total, and over what time."""

    per: tuple[str, ...] = ()
    window: windows.Window | None = None
    crosses_turns: bool = True  # with no `per`: whether a framework's conversation shares it

    @classmethod
    def of(cls, spec: Totalled, timezone: str, *, crosses_turns: bool = True) -> Self:
        per = ("conversation",) if spec.per_paths in _CONVERSATION else spec.per_paths
        return cls(per, windows.window(spec.within, spec.resets, timezone), crosses_turns)

    @property
    def needs_store(self) -> bool:
        """Whether it does even for a run that has no conversation."""
        return self.per not in ((), ("run",), ("conversation",))

    def places(self, request: Request, facts: Facts) -> tuple[Place, ...]:
        """Where the total is kept; nowhere if a value is missing. Each is charged, and the greatest counts.

        A run's own state is among them because one `mawl.scope` can hold the turns of several conversations.
        """
        per, actor = self.per, request.actor
        turn = actor.conversation
        if per == ("conversation",):
            return (turn.subject, *(inner.subject for inner in actor.inner_turns)) if turn else ()
        if per and per != ("run",):
            values = [] if per == ("all",) else [self._value(path, request, facts) for path in per]
            tenant = (request.context or {}).get("tenant")
            known = [value for value in values if value]
            return (
                (Subject.of(None if tenant is UNKNOWN else tenant, ", ".join(per), *known),)
                if known == values
                else ()
            )
        shared = actor.run.state.shared
        run: tuple[Place, ...] = (None, shared.subject) if shared else (None,)
        if turn is None:
            return run
        if not per and (self.crosses_turns or turn.name.source is None):
            return (*run, turn.subject, *(inner.subject for inner in actor.inner_turns))
        return (*run, turn.run) if turn.name.source else run

    def missing(self, request: Request, facts: Facts) -> str:
        """For a call that has no place: the first value that it lacks."""
        if self.per == ("conversation",):
            return "conversation"
        return next(path for path in self.per if not self._value(path, request, facts))

    def start(self, now: float) -> float:
        return self.window.start(now) if self.window else -inf

    def charge(self, place: Place, measure: Measure, amount: Decimal, at: float) -> Charge:
        place, measure = charges.locate(place, measure)
        if (window := self.window) is None:
            return Charge(place, measure, amount, at)
        starts = (window.start(at),) if isinstance(window, windows.Calendar) else ()
        return Charge(place, measure, amount, at, (window.seconds,), starts)

    @staticmethod
    def _value(path: str, request: Request, facts: Facts) -> str | None:
        source, keys = parse_path(path)
        if source == "args":
            return argument_key(dig(request.arguments, keys))
        if keys == ("conversation",) and (turn := request.actor.conversation):
            return turn.subject.id.hex()
        return exact_key(dig(facts(request) if keys[0] in FACTS else request.context, keys))


def exact_key(value: object) -> str | None:
    """An id as text, so that 4417, 4417.0 and "4417" are equal. None for a list or the like."""
    if isinstance(value, bool):
        return str(value).lower()
    if (amount := number(value)) is None:
        return as_text(value)
    exact = decimal(amount)
    if abs(exact.adjusted()) > 1000:
        return None
    digits = f"{exact.copy_abs() if exact == 0 else exact:f}"
    return digits.rstrip("0").rstrip(".") if "." in digits else digits


def argument_key(value: object) -> str | None:
    """The same for a value that a model writes, which could otherwise get a new total by its spelling."""
    if (key := exact_key(value)) is None:
        return None
    key = unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", key).casefold())
    key = " ".join("".join(char for char in key if unicodedata.category(char) != "Cf").split())
    return exact_key(Decimal(key)) if _NUMBER.fullmatch(key) else key
