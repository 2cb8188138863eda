"""A run or conversation that has a record in a store, and what this process last read of it."""

from __future__ import annotations

import os
from collections import OrderedDict
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from functools import partial
from typing import NamedTuple
from weakref import WeakKeyDictionary

from mawl._internal.locks import Lock
from mawl.context.charges import DAY, LIFETIMES, RENEWAL, RUN
from mawl.context.items import Items, Text
from mawl.context.marks import Marks
from mawl.context.origins import Values
from mawl.context.stored_origins import OriginLog, append_origins, origin_pages, read_origins
from mawl.state import Counts, Mark, State, StateStore, Subject, Transaction
from mawl.state.saved import Totals

PROTECTED = "protected"  # the kind of subject of a page
PAGE = 256  # marks in one record
_CACHED = 10_000  # conversations whose items this process holds


class _Cache:
    """Values, which no store may hold, and the index of those marks that have been read."""

    def __init__(self) -> None:
        self.items = Items()
        self.marks: Marks | None = None
        self.marks_read = 0


_caches: WeakKeyDictionary[StateStore, OrderedDict[Subject, _Cache]] = WeakKeyDictionary()
_lock = Lock()


class Stored:
    def __init__(self, store: StateStore, subject: Subject, cache: _Cache | None = None) -> None:
        self.store, self.subject, self.cache = store, subject, cache or _Cache()
        self.state = State()  # as it was last read
        self.loaded = False
        self.tried = False
        self.taint_written: set[tuple[str, bool]] = set()
        self.origins: OriginLog | None = None  # once they have been loaded

    def read(self, transaction: Transaction) -> Callable[[], None]:
        """Read it in a transaction. Call the result once that has been committed."""
        state, now, lifetime = transaction.read(self.subject), transaction.now, LIFETIMES[self.subject.per]
        has_old_pages = (state.mark_count or state.origin_pages) and state.renewed < now - RENEWAL
        if state.expires and (state.expires < now + lifetime - RENEWAL or has_old_pages):
            self.edit(transaction).renewed = now
            for page in all_pages(self.subject, state):
                transaction.edit(page, lifetime + DAY)
        known = self.cache.marks_read if self.cache.marks_read <= state.mark_count else 0  # else it was reset
        pages = pages_of(self.subject, state, known // PAGE) if known < state.mark_count else ()
        marks = [mark for page in pages for mark in transaction.read(page).marks]
        return partial(self._absorb, state, marks, not known, transaction.secret)

    def _absorb(self, state: State, marks: list[Mark], afresh: bool, secret: bytes) -> None:
        cache = self.cache
        if state.mark_count != cache.marks_read:
            with _lock.current():
                index = Marks(secret) if afresh or cache.marks is None else cache.marks
                for mark in marks:
                    index.add(mark)
                cache.marks, cache.marks_read = index if index.count else None, state.mark_count
        self.state, self.loaded, self.tried = state, True, True

    def totals(self) -> Totals:
        return self.store.transact(lambda transaction: list(transaction.read(self.subject).all_totals()))

    def edit(self, transaction: Transaction) -> State:
        return transaction.edit(self.subject, LIFETIMES[self.subject.per])

    def restrict(self, change: Callable[[State], object]) -> Future[None]:
        return self.store.write(lambda transaction: change(self.edit(transaction)), restricts=True)

    def protect(self, texts: Sequence[Text]) -> Future[None]:
        def append(transaction: Transaction) -> None:
            known = self.cache.marks or Marks(transaction.secret)
            for text in texts:
                if (mark := known.make(*text)) not in known:
                    state = self.edit(transaction)
                    number, place = divmod(state.mark_count, PAGE)
                    state.mark_count += 1
                    [page] = pages_of(self.subject, state, number)
                    # Not appended, since a page may have outlasted a record that was reset.
                    transaction.edit(page, LIFETIMES[self.subject.per] + DAY).marks[place:] = [mark]
                    state.renewed = state.renewed or transaction.now

        return self.store.write(append, restricts=True)

    def load_origins(self) -> None:
        """Raises `StateError`."""
        self.origins = self.store.transact(partial(read_origins, subject=self.subject))

    def note_origins(self, found: Sequence[Values], *, restricts: bool) -> Future[None]:
        return self.store.write(
            partial(append_origins, subject=self.subject, found=found), restricts=restricts
        )


def all_pages(subject: Subject, state: State) -> list[Subject]:
    return [*pages_of(subject, state), *origin_pages(subject, state)]


def pages_of(subject: Subject, state: State, first: int = 0) -> list[Subject]:
    return [subject.part(PROTECTED, str(page)) for page in range(first, -(-state.mark_count // PAGE))]


class TurnName(NamedTuple):
    """All that another process needs in order to take part in a turn."""

    subject: Subject
    id: str  # as the app or its framework has it
    source: str | None = None  # the framework; None for `mawl.scope`
    resumed: bool = False
    run: str | None = None  # once it is known


class Turn(Stored):
    """One turn of a conversation."""

    def __init__(self, store: StateStore, name: TurnName, *, keeps_runs: bool = False) -> None:
        """`keeps_runs` says that the policy counts something for each run, which a resume must find."""
        with _lock.current():
            caches = _caches.setdefault(store, OrderedDict())
            cache = caches.get(name.subject) or caches.setdefault(name.subject, _Cache())
            caches.move_to_end(name.subject)
            if len(caches) > _CACHED:
                caches.popitem(last=False)
        super().__init__(store, name.subject, cache)
        self.name = name
        self._starts_run = keeps_runs and name.source is not None and name.run is None
        self.paused: dict[str, Counts] = {}  # of the agents that have yet to go on
        self._new_run = self.run_id = name.run or os.urandom(8).hex()

    @property
    def run(self) -> Subject:
        """Where the totals of this turn's run are kept, in a framework's conversation."""
        return self.subject.part(RUN, self.run_id)

    def portable(self) -> TurnName:
        return self.name._replace(run=self.run_id) if self.loaded or not self.name.resumed else self.name

    def copy_from(self, earlier: Turn, transaction: Transaction) -> None:
        state = transaction.read(earlier.subject)
        pages = zip(all_pages(earlier.subject, state), all_pages(self.subject, state), strict=True)
        for source, target in (earlier.subject, self.subject), (earlier.run, self.run), *pages:
            transaction.copy(source, target)

    def pause(self, agent: str, counts: Counts) -> Future[None]:
        def keep(transaction: Transaction) -> None:
            transaction.edit(self.run, LIFETIMES[RUN]).paused[agent] = counts

        return self.store.write(keep, restricts=True)

    def read(self, transaction: Transaction) -> Callable[[], None]:
        if self._starts_run and not self.loaded:
            last = transaction.read(self.subject).last_run
            self.run_id = last if last and self.name.resumed else self._new_run
            self.paused = dict(transaction.read(self.run).paused) if last == self.run_id else {}
            if last != self.run_id:
                self.edit(transaction).last_run = self.run_id
                if last:  # it can no longer be resumed, but may still be running
                    earlier = transaction.edit(self.subject.part(RUN, last), 0)
                    earlier.expires = min(earlier.expires, transaction.now + DAY)
        return super().read(transaction)
