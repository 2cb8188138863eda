"""State that is kept in this process's memory."""

from __future__ import annotations

import os
from collections import OrderedDict
from collections.abc import Callable, Iterator
from math import inf
from typing import TypeVar

from mawl._internal.locks import Lock
from mawl.state.store import StateStore
from mawl.state.transactions import Transaction

T = TypeVar("T")


class MemoryStore(StateStore):
    shared = False

    def __init__(self, most: float = inf) -> None:
        """Past the `most` records, old ones are forgotten. That is only for where no policy is in force."""
        super().__init__("memory")
        self._most = most
        self._secret = os.urandom(32)
        self._records: OrderedDict[str, tuple[bytes, float]] = OrderedDict()
        self._lock = Lock()

    def keys(self) -> Iterator[str]:
        return iter(list(self._records))

    def _transact(self, change: Callable[[Transaction], T], now: float, deadline: float) -> T:
        with self._lock.current():
            transaction = Transaction(self._secret, self._fetch, now)
            result = change(transaction)
            writes = transaction.writes()
            self._records.update(writes)
            self._sweep(2 * len(writes), now)
        return result

    def _fetch(self, key: str) -> bytes | None:
        data, expires = self._records.get(key, (None, 0.0))
        return data if expires else None

    def _sweep(self, count: int, now: float) -> None:
        """Look at a few records in turn, and drop those that have expired."""
        for _ in range(min(count, len(self._records))):
            key, record = self._records.popitem(last=False)
            if record[1] > now and len(self._records) < self._most:
                self._records[key] = record
