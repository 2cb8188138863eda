"""One atomic step on a store: the records that it reads, and what it makes of them."""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import msgspec

from mawl.errors import MawlError
from mawl.state.model import State

FORMAT_VERSION = 1
_encode, _decode = msgspec.msgpack.Encoder().encode, msgspec.msgpack.Decoder(State).decode


class StateError(MawlError):
    """A store cannot be used. The message gives the cause, and never the store's address."""


class DamagedRecord(StateError):
    """One record cannot be read. The others may be whole."""


class Subject(NamedTuple):
    """Whose state: a conversation's, a user's, an order's."""

    tenant: str
    per: str  # as in a policy, such as `context.user`
    id: bytes  # a digest of the values, so that it can be sent to another process

    @classmethod
    def of(cls, tenant: object, per: str, *values: str) -> Subject:
        return cls("" if tenant is None else f"={tenant}", per, _digest(*values))

    def part(self, per: str, name: str) -> Subject:
        """A record of its own, for something that most calls about this subject do not need."""
        return Subject(self.tenant, per, _digest(self.per, self.id.hex(), name))


class Transaction:
    def __init__(self, secret: bytes, fetch: Callable[[str], bytes | None], now: float) -> None:
        self.secret, self.now = secret, now
        self.fetched: dict[str, bytes | None] = {}
        self._fetch = fetch
        self._keys: dict[Subject, str] = {}
        self._states: dict[str, State] = {}
        self._edited: set[str] = set()

    def key(self, subject: Subject) -> str:
        """Hex digits, of which the first two depend on the tenant alone: Redis Cluster shards by them."""
        if (key := self._keys.get(subject)) is None:
            tenant = hashlib.blake2b(_bytes(subject.tenant), key=self.secret, digest_size=16).digest()
            rest = hashlib.blake2b(subject.id + _bytes(subject.per), key=tenant, digest_size=15)
            key = self._keys[subject] = tenant[:1].hex() + rest.hexdigest()
        return key

    def read(self, subject: Subject) -> State:
        """The caller must not change it."""
        return self.read_key(self.key(subject))

    def read_key(self, key: str) -> State:
        if (state := self._states.get(key)) is None:
            data = self.fetched[key] = self._fetch(key)
            try:
                state = State() if data is None else _decode(data)
            except (msgspec.MsgspecError, TypeError) as error:
                raise DamagedRecord(f"its record {key} is damaged; `mawl state reset` clears it") from error
            state = self._states[key] = state if state.expires > self.now else State()
        return state

    def edit(self, subject: Subject, keep: float) -> State:
        """The state, to be changed and then kept for at least this many seconds."""
        state = self.read(subject)
        state.per, state.expires = subject.per, max(state.expires, self.now + keep)
        self._edited.add(self.key(subject))
        return state

    def copy(self, source: Subject, target: Subject) -> None:
        """The copy expires when its source does."""
        self.read(target)
        self._states[key := self.key(target)] = _decode(_encode(self.read(source)))
        self._edited.add(key)

    def delete(self, key: str) -> bool:
        """Returns whether there was such a record."""
        self.fetched[key], self._states[key] = self._fetch(key), State()
        self._edited.add(key)
        return self.fetched[key] is not None

    def writes(self) -> dict[str, tuple[bytes, float]]:
        """Each changed record, and when it expires. One that has already is to be deleted."""
        return {key: (_encode(state := self._states[key]), state.expires) for key in self._edited}


@lru_cache(1024)
def _digest(*values: str) -> bytes:
    return hashlib.blake2b(b"\xff".join(map(_bytes, values)), digest_size=16).digest()


def _bytes(text: str) -> bytes:
    return text.encode(errors="surrogatepass")
