"""The state of one run, conversation, user or other subject: numbers, names and digests, and no content.

A call that waits for approval is the exception, for as long as it waits.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Literal, NamedTuple

import msgspec

from mawl.state.operations import HeldCall, Stop, Waiter
from mawl.state.totals import Measure, Total

ItemKind = Literal["public", "workflow", "task", "protected", "secret"]


class Holder(NamedTuple):
    """The context item that a protected text belongs to."""

    name: str
    kind: ItemKind
    owner: str  # an agent's name


class Mark(NamedTuple):
    """A protected text, as its length and keyed hashes of its two ends and of the whole."""

    length: int
    head: bytes
    tail: bytes
    digest: bytes
    holder: Holder


class Origin(NamedTuple):
    """Where a value was met."""

    source: str  # user, system, approval, tool or written
    tool: str = ""
    field: str | None = None  # of the tool's result. None is any that is not free text


class Digests(NamedTuple):
    """Keyed digests of some values with one origin, joined."""

    origin: Origin
    span: str
    data: bytes


class Counts(NamedTuple):
    """What limits had counted of an agent and its run, when it was paused."""

    tasks: int
    delegations: int
    repeats: dict[tuple[str, str], int]
    failures: dict[str, int]


class State(msgspec.Struct, omit_defaults=True):
    per: str = ""  # what kind of subject it is, for people to read
    expires: float = 0.0
    totals: dict[str, dict[Measure, Total]] = {}  # by what they add up
    # Runs that have read untrusted data. Two are enough for any run to tell whether another has.
    tainted_by: tuple[str, ...] = ()
    injected_by: tuple[str, ...] = ()
    handed_by: dict[str, tuple[str, ...]] = {}  # for an agent, those through which control came to it
    last_run: str | None = None  # the one that a resume continues
    paused: dict[str, Counts] = {}  # of a run, by agent
    mark_count: int = 0  # the marks themselves are in pages, so that a charge does not rewrite them
    renewed: float = 0.0  # when its pages were last given a new lifetime
    marks: list[Mark] = []  # in a page
    origin_log: str = ""  # names its pages of origins, and keys their digests
    origin_pages: int = 0
    origins: list[Digests] = []  # in a page
    breaker: tuple[int, float] = (0, 0.0)  # of a tool: its failures in a row, and when last
    stops: tuple[Stop, ...] = ()
    waiters: tuple[str, ...] = ()  # the processes that have held calls
    waiter: Waiter | None = None
    held: HeldCall | None = None

    def find(self, measure: Measure) -> Total | None:
        totals = self.totals.get(measure.what)
        return totals.get(measure) if totals else None

    def total(self, measure: Measure) -> Total:
        """For adding to."""
        return self.find(measure) or self.totals.setdefault(measure.what, {}).setdefault(measure, Total())

    def all_totals(self) -> Iterator[tuple[Measure, Total]]:
        return (pair for totals in self.totals.values() for pair in totals.items())

    def taint(self, run: str, injected: bool) -> None:
        self.tainted_by = tuple(dict.fromkeys((*self.tainted_by, run)))[:2]
        if injected:
            self.injected_by = tuple(dict.fromkeys((*self.injected_by, run)))[:2]
