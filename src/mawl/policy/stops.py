"""The stop switch: placing and lifting stops in the state store, and refusing the calls that they match."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from math import inf

from mawl._internal.contextmanagers import contextmanager
from mawl.decisions import STOPPED, Decision
from mawl.errors import MawlError
from mawl.policy.globs import matcher
from mawl.policy.request import Request
from mawl.policy.subjects import exact_key
from mawl.state import StateError, StateStore, Stop, Subject, Transaction

POLL_SECONDS = 1.0
MOST_STOPS = 1000
SUBJECT = Subject.of(None, "stops")
_NAMED = ("agent", "tool")  # the other filters are ids, which a store holds only as digests


def place(store: StateStore, filters: Mapping[str, str], reason: str, by: str) -> Stop:
    """Stop the calls that match all the filters. It replaces a stop with the same ones."""

    def change(transaction: Transaction) -> Stop:
        stop = _stop(transaction, filters)._replace(reason=reason, by=by)
        state = transaction.edit(SUBJECT, inf)
        state.stops = (*(other for other in state.stops if other.id != stop.id), stop)
        if len(state.stops) > MOST_STOPS:
            raise MawlError(f"There are {MOST_STOPS:,} stops, which is the limit. Resume some first.")
        return stop

    return store.transact(change)


def lift(store: StateStore, which: Mapping[str, str] | str) -> Stop | None:
    """Remove the stop that has just these filters, or this id."""

    def change(transaction: Transaction) -> Stop | None:
        wanted = which if isinstance(which, str) else _stop(transaction, which).id
        stops = {stop.id: stop for stop in transaction.read(SUBJECT).stops}
        if found := stops.pop(wanted, None):
            transaction.edit(SUBJECT, inf).stops = tuple(stops.values())
        return found

    return store.transact(change) if store.exists() else None


def in_force(store: StateStore) -> tuple[Stop, ...]:
    return _read(store)[1]


def _read(store: StateStore) -> tuple[bytes, tuple[Stop, ...]]:
    return store.transact(lambda t: (t.secret, t.read(SUBJECT).stops)) if store.exists() else (b"", ())


def _stop(transaction: Transaction, filters: Mapping[str, str]) -> Stop:
    secret = transaction.secret
    names = {key: value for key, value in filters.items() if key in _NAMED}
    digests = {key: _digest(secret, value) for key, value in filters.items() if key not in _NAMED}
    whole = _digest(secret, repr(sorted(filters.items())))
    return Stop(whole[:6].hex(), names, digests, "", "", transaction.now)


def _digest(secret: bytes, value: str) -> bytes:
    return hashlib.blake2b(value.encode(errors="surrogatepass"), key=secret, digest_size=16).digest()


class _StopIndex:
    """One store's stops. A call is compared only with those that have one of its ids, or no id at all."""

    def __init__(self, secret: bytes, stops: tuple[Stop, ...]) -> None:
        self.stops, self._secret = stops, secret
        self._keys = {key for stop in stops for key in stop.digests}
        self._by_id: dict[object, list[tuple[Stop, list[tuple[str, Callable[[str], bool]]]]]] = {}
        for stop in stops:
            patterns = [(key, matcher(pattern)) for key, pattern in stop.names.items()]
            self._by_id.setdefault(next(iter(stop.digests.items()), None), []).append((stop, patterns))

    def find(self, request: Request) -> Stop | None:
        ids = {(key, _digest(self._secret, value)) for key in self._keys for value in _values(request, key)}
        for one in (None, *ids):
            for stop, patterns in self._by_id.get(one, ()):
                if ids >= stop.digests.items() and all(
                    any(map(matches, _values(request, key))) for key, matches in patterns
                ):
                    return stop
        return None


def _values(request: Request, key: str) -> Iterable[str]:
    """What a filter may match in a call."""
    actor, found = request.actor, list[str | None]()
    if key == "agent":
        chain, claimed = actor.authority.chain, actor.authority.claimed
        found += (*(chain[1:] or chain), *claimed, request.name if request.kind == "delegate" else None)
    elif key == "tool":
        found += request.tool, request.via
    else:
        if (given := (request.context or {}).get(key)) is not None:
            found += exact_key(given), str(given)
        if key == "conversation":
            found += (turn.name.id for turn in (actor.conversation, actor.turn, *actor.inner_turns) if turn)
    return filter(None, found)


class Stops:
    """The stops that this process knows of. They stay in force while their store cannot be read."""

    def __init__(self, connect: Callable[[], StateStore]) -> None:
        self._connect = connect
        self._store: StateStore | None = None  # its own, so that polling never holds up a call
        self.known: dict[bytes, _StopIndex] = {}  # by the store's secret, so a replaced store lifts none
        self._held: dict[Future[Decision], Request] = {}

    def poll(self) -> None:
        try:
            store = self._store = self._store or self._connect()
            secret, stops = _read(store)
        except StateError:
            self.close()
            return
        if stops != (index.stops if (index := self.known.get(secret)) else ()):
            indexes = {**self.known, secret: _StopIndex(secret, stops)}
            self.known = {key: index for key, index in indexes.items() if index.stops}
            for stopped, request in list(self._held.items()):
                self._tell(stopped, request)

    def close(self) -> None:
        store, self._store = self._store, None
        if store:
            store.close()

    def refusal(self, request: Request) -> Decision | None:
        for index in self.known.values():
            if stop := index.find(request):
                return Decision("deny", STOPPED, stop.reason, enforced=True)
        return None

    @contextmanager
    def watching(self, request: Request) -> Iterator[Future[Decision]]:
        """For a call that waits. The result is its refusal, if a stop comes to match it."""
        stopped: Future[Decision] = Future()
        self._held[stopped] = request
        try:
            self._tell(stopped, request)
            yield stopped
        finally:
            del self._held[stopped]

    def _tell(self, stopped: Future[Decision], request: Request) -> None:
        if refusal := self.refusal(request):
            with suppress(InvalidStateError):
                stopped.set_result(refusal)
