"""What the policy remembers of one run: its own state, and the stored records that it is part of."""

from __future__ import annotations

import copy
import os
from concurrent.futures import Future
from dataclasses import dataclass
from math import inf

from mawl._internal.clock import steady
from mawl._internal.locks import Lock
from mawl.context import charges
from mawl.context.items import Items
from mawl.context.marks import Marks
from mawl.context.origins import RunOrigins
from mawl.context.stored import Stored, Turn
from mawl.state import Measure, State, StateStore, Subject, Total, Transaction
from mawl.state.saved import Totals
from mawl.state.totals import FOREVER, ONE, SUCCEEDED, subtract


@dataclass(slots=True)
class Clock:
    """The time that an agent, and all below it, have taken and not yet been charged for."""

    running: int = 0
    waiting: int = 0  # for a person
    since: float = 0.0
    past: float = 0.0

    def seconds(self, now: float) -> float:
        return self.past + (max(steady(now) - self.since, 0.0) if self.running and not self.waiting else 0.0)

    def advance(self, now: float) -> None:
        self.past, self.since = self.seconds(now), max(self.since, steady(now))


class PolicyState:
    __slots__ = (
        "_token",
        "clocks",
        "inherited_marks",
        "injected",
        "items",
        "last_read",
        "lock",
        "origins",
        "own",
        "shared",
        "succeeded",
        "tainted",
        "turn",
        "untrusted_reads",
        "writing",
    )

    def __init__(self) -> None:
        self.lock = Lock()  # over this and the run's counts. Never held while waiting for a store
        self.own = State()
        self.succeeded: set[str] = set()  # tools
        self.tainted = self.injected = False
        self.untrusted_reads = 0
        self.items = Items()
        self.inherited_marks: tuple[Marks, ...] = ()  # a parent process's
        self.origins: RunOrigins | None = None  # only under a policy that asks for them
        self.clocks: dict[str, Clock] = {}
        self.shared: Stored | None = None  # once the run has a child process
        self.turn: Turn | None = None  # the conversation that `mawl.scope` has named
        self.last_read: dict[Subject, State] = {}  # for saying what is left of a budget
        self.writing: Future[None] | None = None  # its latest write to a store
        self._token = ""

    @property
    def token(self) -> str:
        """Tells this run's taint from that of others, and from that of its own forked children."""
        self._token = self._token or os.urandom(6).hex()
        return f"{self._token}-{os.getpid()}"

    def own_origins(self) -> RunOrigins:
        with self.lock.current():
            self.origins = self.origins or RunOrigins()
            return self.origins

    def taint(self, stored: Stored, injected: bool) -> None:
        if (token := self.token, injected) not in stored.taint_written:
            stored.taint_written.add((token, injected))
            self.writing = stored.restrict(lambda state: state.taint(token, injected))

    def totals(self) -> Totals:
        """A copy of its own."""
        with self.lock.current():
            totals = {
                Measure(SUCCEEDED, kind="tool", name=tool): Total([0.0], [ONE], FOREVER)
                for tool in self.succeeded
            }
            return list((totals | copy.deepcopy(dict(self.own.all_totals()))).items())

    def share(self, store: StateStore, tenant: object) -> Stored:
        """Keep the run in a store from now on, so that other processes can take part in it."""
        with self.lock.current():
            if self.shared:
                return self.shared
            shared = self.shared = Stored(store, Subject.of(tenant, charges.SHARED_RUN, self.token))
            totals = self.totals()
        self.copy_to(shared, totals, all_origins=True)
        return shared

    def copy_to(self, stored: Stored, totals: Totals, *, all_origins: bool = False) -> None:
        """Add these totals, and the run's items and origins, to a record."""
        if (origins := self.origins) and (all_origins or not origins.is_stored):
            with self.lock.current():
                found, origins.is_stored = origins.all_values(), True
            self.writing = stored.note_origins(found, restricts=True)
        if added := list(charges.as_charges(totals, stored.subject)):
            self.writing = stored.store.write(charges.in_store(added, ()), restricts=True)
        for item in self.items:
            if item.kind != "task":
                stored.cache.items.add(item)
        if self.items.texts:
            self.writing = stored.protect(list(self.items.texts))

    def pass_on(self, earlier: Turn | None, later: Turn) -> None:
        """Start another conversation from this run, and from the one that it was a turn of."""
        totals, token, tainted, injected = self.totals(), self.token, self.tainted, self.injected

        def copy_records(transaction: Transaction) -> None:
            if earlier:
                later.copy_from(earlier, transaction)
            later.edit(transaction).last_run = later.run_id
            for subject in later.subject, later.run:
                for measure, total in totals:
                    place, there = charges.locate(subject, measure)
                    state = transaction.edit(place or subject, charges.LIFETIMES[charges.RUN])
                    keep_greater(state, [(there, total)], transaction.now)
            if tainted:
                later.edit(transaction).taint(token, injected)

        self.writing = later.store.write(copy_records, restricts=True)
        self.copy_to(later, [], all_origins=True)

    def restore(self, totals: Totals, now: float) -> None:
        with self.lock.current():
            keep_greater(self.own, totals, now)

    def restore_in(self, stored: Stored, totals: Totals) -> None:
        def restore(transaction: Transaction) -> None:
            keep_greater(stored.edit(transaction), totals, transaction.now)

        self.writing = stored.store.write(restore, restricts=True)

    def beyond(self, earlier: Totals, now: float) -> Totals:
        """What has been added to its own totals since they were these."""
        known = {measure: total.since() for measure, total in earlier}
        more = ((m, total, subtract(total.since(), known.get(m, 0))) for m, total in self.totals())
        return [
            (measure, Total([now], [amount], total.windows))
            for measure, total, amount in more
            if not amount.is_nan() and amount > 0
        ]


def keep_greater(state: State, totals: Totals, now: float) -> None:
    """Of each total, so that an old copy never gives anything back."""
    for measure, theirs in totals:
        start, ours = now - theirs.windows[-1] if theirs.windows else -inf, state.find(measure)
        if ours is None or theirs.since(start) > ours.since(start):
            windows = tuple(sorted({*theirs.windows, *(ours.windows if ours else ())}))
            state.totals.setdefault(measure.what, {})[measure] = Total(
                [*theirs.times], [*theirs.amounts], windows
            )
