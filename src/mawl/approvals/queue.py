"""Held calls in the state store, where any process can list and answer them.

Each process that has held calls keeps one `Waiter` record, and says in it that it is still alive. An answer
is written there, in one atomic step, for the process to find. Each call's content has a record of its own.
"""

from __future__ import annotations

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future
from datetime import UTC, datetime
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

from mawl._internal.contextmanagers import contextmanager
from mawl._internal.locks import Lock
from mawl._internal.poller import Poller
from mawl.approvals.asking import Answer
from mawl.approvals.webhook import Webhook
from mawl.errors import MawlError
from mawl.state import HeldCall, StateError, StateStore, Subject, Transaction, Waiter

PER = "approvals"  # the kind of subject of all these records
POLL_SECONDS = 0.25
ALIVE_SECONDS = 8.0  # a process that has not been heard of for this long is taken for dead
MOST_HELD = 10_000  # in one process
MOST_CHARACTERS = 2**20  # of a call's arguments, which are never cut
_HEARTBEAT_SECONDS = 2.0
_BATCH = 200  # calls that are read or written in one transaction
_DAY = 86_400
_WAITERS = Subject.of(None, PER)


class NotWaiting(MawlError):
    """No call with that id can be answered."""


class NotQueued(Exception):
    """A call is past a limit of the queue's. The message is for the model."""


class Summary(NamedTuple):
    waiting: int
    since: float | None  # of the one that has waited longest


# For those who answer. Each may raise `StateError`.


def waiting(store: StateStore) -> list[HeldCall]:
    """Oldest first."""
    ids = [call for call, _ in sorted(_waiting_since(store).items(), key=lambda pair: pair[1])]
    pages = (store.transact(partial(_read_calls, ids[at : at + _BATCH])) for at in range(0, len(ids), _BATCH))
    return [call for page in pages for call in page]


def summary(store: StateStore) -> Summary:
    since = _waiting_since(store)
    return Summary(len(since), min(since.values(), default=None))


def answer(store: StateStore, id: str, approved: bool, by: str) -> HeldCall:
    """Answer a call, if nobody has yet. Raises `NotWaiting`."""

    def change(transaction: Transaction) -> HeldCall | None:
        call, waiter = transaction.read(_call(id)).held, transaction.read(_waiter_of(id)).waiter
        if not (
            call and waiter and id in waiter.times and transaction.now < min(waiter.alive_until, call.until)
        ):
            return None
        transaction.edit(_waiter_of(id), 0)
        waiter.answers[id] = approved, by
        _remove(transaction, waiter, id)
        return call

    if call := store.exists() and store.transact(change):
        return call
    raise NotWaiting(f"No call with the id {id[:40]!r} is waiting. It may have been answered, or have ended.")


def describe(call: HeldCall) -> dict[str, Any]:
    """As plain data."""
    return {
        **call._asdict(),
        "arguments": json.loads(call.arguments),
        "scope": json.loads(call.scope),
        "sources": call.sources and [source._asdict() for source in call.sources],
        "since": datetime.fromtimestamp(call.since, UTC).isoformat(timespec="seconds"),
        "until": datetime.fromtimestamp(call.until, UTC).isoformat(timespec="seconds"),
    }


def _waiting_since(store: StateStore) -> dict[str, float]:
    """When each call began to wait. Those of dead processes are deleted on the way."""

    def read(transaction: Transaction) -> dict[str, Waiter]:
        names = transaction.read(_WAITERS).waiters
        return {name: transaction.read(_waiter_of(name)).waiter or Waiter() for name in names}

    since, now = dict[str, float](), store.now()
    for name, waiter in (store.transact(read) if store.exists() else {}).items():
        if waiter.alive_until > now:
            since |= {call: began for call, (began, until) in waiter.times.items() if until > now}
        else:
            while store.transact(partial(_clear_dead, name)):
                pass
            store.erase_deleted()
    return since


def _clear_dead(name: str, transaction: Transaction) -> bool:
    """Returns whether there is more to do. A process that was only paused lists its calls again."""
    waiter = transaction.read(_waiter_of(name)).waiter or Waiter()
    if waiter.alive_until > transaction.now:
        return False
    for call in list(islice(waiter.times, _BATCH)):
        transaction.edit(_waiter_of(name), 0)
        _remove(transaction, waiter, call)
    if not waiter.times:
        _register(transaction, name, present=False)
    return bool(waiter.times)


def _read_calls(ids: Sequence[str], transaction: Transaction) -> list[HeldCall]:
    return [call for one in ids if (call := transaction.read(_call(one)).held)]


def _call(id: str) -> Subject:
    return Subject.of(None, PER, "call", id)


def _waiter_of(id: str) -> Subject:
    """A call's id starts with its process's."""
    return Subject.of(None, PER, "waiter", id.partition("-")[0])


def _remove(transaction: Transaction, waiter: Waiter, id: str) -> None:
    del waiter.times[id]
    transaction.delete(transaction.key(_call(id)))


def _register(transaction: Transaction, name: str, *, present: bool) -> None:
    state = transaction.read(_WAITERS)
    if (name in state.waiters) != present or (present and state.expires < transaction.now + _DAY):
        others = (other for other in state.waiters if other != name)
        transaction.edit(_WAITERS, 2 * _DAY).waiters = (*others, *[name] * present)


# For the process that holds the calls.


class _Exchanged(NamedTuple):
    answers: dict[str, Answer]
    listed: frozenset[str]
    is_empty: bool  # the store has nothing left of this process
    has_more: bool  # to write


def _exchange(name: str, calls: Mapping[str, HeldCall], transaction: Transaction) -> _Exchanged:
    """Make the store list just those of these calls that have no answer yet, and read the answers."""
    subject, now = _waiter_of(name), transaction.now
    waiter = transaction.read(subject).waiter or Waiter()
    answers = {id: Answer("timeout") for id, call in calls.items() if call.until <= now}
    for id in waiter.answers.keys() & calls.keys():
        approved, by = waiter.answers[id]
        answers[id] = Answer("approved" if approved else "refused", by)
    unanswered = calls.keys() - answers.keys()
    ended, new = waiter.times.keys() - unanswered, unanswered - waiter.times.keys()
    # An answer stays until its call has gone, in case this transaction's result is lost on the way back.
    taken = waiter.answers.keys() - calls.keys()
    if ended or new or taken or waiter.alive_until < now + ALIVE_SECONDS - _HEARTBEAT_SECONDS:
        for id in islice(ended, _BATCH):
            _remove(transaction, waiter, id)
        for id in islice(new, _BATCH):
            transaction.edit(_call(id), calls[id].until - now).held = calls[id]
            waiter.times[id] = calls[id].since, calls[id].until
        for id in taken:
            del waiter.answers[id]
        waiter.alive_until = now + ALIVE_SECONDS
        transaction.edit(subject, _DAY).waiter = waiter
        _register(transaction, name, present=bool(waiter.times))
    if is_empty := not (waiter.times or waiter.answers):
        transaction.delete(transaction.key(subject))
    # A call that has timed out stays open until it is off the list, so that nobody can still approve it.
    final = {id: one for id, one in answers.items() if id not in waiter.times}
    return _Exchanged(final, frozenset(waiter.times), is_empty, max(len(ended), len(new)) > _BATCH)


class ApprovalQueue:
    """`approver="queue"`. One thread looks after all the held calls of this process."""

    def __init__(self, store: StateStore, webhook: Webhook | None) -> None:
        self._store, self._webhook = store, webhook
        self._poller = Poller("approvals", POLL_SECONDS, self._poll)
        self._polling = Lock()
        self._pid = 0
        self._begin()

    def _begin(self) -> None:
        """A forked child leaves its parent's calls to its parent."""
        with self._polling.current():
            if self._pid != os.getpid():
                self._name = os.urandom(4).hex()
                self._calls: dict[str, tuple[HeldCall, Future[Answer]]] = {}
                self._listed: frozenset[str] = frozenset()
                self._is_in_store = self._left_copies = False
                self._pid = os.getpid()

    @contextmanager
    def hold(self, call: HeldCall) -> Iterator[Future[Answer]]:
        """List a call, under a new id, for the length of the block. Its answer may be an error."""
        if self._pid != os.getpid():
            self._begin()
        reply: Future[Answer] = Future()
        id, calls = f"{self._name}-{os.urandom(6).hex()}", self._calls
        if len(calls) >= MOST_HELD:
            reply.set_exception(NotQueued(f"{MOST_HELD:,} calls are waiting for approval already."))
        elif len(call.arguments) + len(call.scope) > MOST_CHARACTERS:
            reply.set_exception(NotQueued("Its arguments are too long for a person to approve."))
        else:
            calls[id] = call._replace(id=id), reply
            self._poller.wake()
        try:
            yield reply
        finally:
            if calls.pop(id, None):
                self._poller.wake()

    def close(self) -> None:
        """Refuse the calls that still wait, and take them off the list."""
        self._begin()
        self._poller.close()
        with self._polling.current():
            self._end(dict.fromkeys(self._calls, Answer("no_approver")))
            while self._sync():
                pass
        if self._webhook:
            self._webhook.close()
        self._store.close()

    def _poll(self) -> None:
        with self._polling.current():
            if self._sync():
                self._poller.wake()

    def _sync(self) -> bool:
        """Returns whether there is more to write."""
        calls = {id: call for id, (call, _) in self._calls.copy().items()}
        if not (calls or self._is_in_store):
            self._erase()
            return False
        try:
            found = self._exchange(calls)
        except StateError as error:  # those that are listed wait on, since the store may come back
            self._end(dict.fromkeys(calls.keys() - self._listed, error))
            return False
        new = found.listed - self._listed
        self._left_copies |= not self._listed <= found.listed
        self._listed, self._is_in_store = found.listed, not found.is_empty
        self._erase()
        self._end(found.answers)
        if self._webhook and new:
            self._webhook.announce([calls[id] for id in new if id in calls], self._calls.__contains__)
        return found.has_more

    def _exchange(self, calls: Mapping[str, HeldCall]) -> _Exchanged:
        if calls and not self._listed:
            _waiting_since(self._store)  # so that a dead process's calls go even if nobody lists them
        self._is_in_store = True
        found = self._store.transact(partial(_exchange, self._name, calls))
        if calls and not self._store.shared:
            raise StateError("it is private to this process, so nobody could answer from it")
        return found

    def _erase(self) -> None:
        self._left_copies = self._left_copies and not self._store.erase_deleted()

    def _end(self, outcomes: Mapping[str, Answer | StateError]) -> None:
        for id, outcome in outcomes.items():
            if not (entry := self._calls.pop(id, None)):
                continue
            if isinstance(outcome, StateError):
                entry[1].set_exception(outcome)
            else:
                entry[1].set_result(outcome)
