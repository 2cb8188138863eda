"""A conversation's origins in a store: pages of keyed digests, which each process reads once."""

from __future__ import annotations

import hashlib
import os
from collections import OrderedDict
from collections.abc import Iterable, Sequence

from mawl._internal.locks import Lock
from mawl.context.charges import DAY, LIFETIMES
from mawl.context.origins import OriginIndex, Values
from mawl.state import Digests, State, Subject, Transaction

ORIGINS = "origins"  # the kind of subject of a page
PAGE_BYTES = 8192
_DIGEST_BYTES = 12
_CACHED_LOGS, _CACHED_VALUES = 10_000, 500_000


class OriginLog:
    """As much of it as this process has read."""

    def __init__(self, secret: bytes, log_id: str) -> None:
        self.index = OriginIndex[bytes]()
        self.page = self.offset = self.size = 0
        self._key = hashlib.blake2s(log_id.encode(), key=secret[:32], digest_size=16).digest()

    def digests(self, values: Iterable[str]) -> list[bytes]:
        # BLAKE2 may take its key as a prefix, which costs half as much as its keyed mode.
        key, hashed = self._key, hashlib.blake2s
        return [
            hashed(key + value.encode(errors="surrogatepass")).digest()[:_DIGEST_BYTES] for value in values
        ]

    def absorb(self, page: State) -> None:
        for origin, span, data in page.origins[self.offset :]:
            self.index.add(
                origin, {data[at : at + _DIGEST_BYTES] for at in range(0, len(data), _DIGEST_BYTES)}, span
            )
        self.offset = max(self.offset, len(page.origins))
        if _is_full(page):
            self.page, self.offset = self.page + 1, 0


class _Logs:
    """The ones that were used last."""

    def __init__(self) -> None:
        self.lock = Lock()
        self._logs: OrderedDict[tuple[Subject, str], OriginLog] = OrderedDict()
        self._size = 0

    def take(self, subject: Subject, log_id: str, secret: bytes) -> OriginLog:
        with self.lock.current():
            log = self._logs.pop((subject, log_id), None) or OriginLog(secret, log_id)
            self._logs[subject, log_id] = log
            return log

    def trim(self, subject: Subject, log_id: str) -> None:
        """Hold the lock."""
        if log := self._logs.get((subject, log_id)):
            size = sum(log.index.sizes.values())
            self._size, log.size = self._size + size - log.size, size
        while len(self._logs) > _CACHED_LOGS or (self._size > _CACHED_VALUES and len(self._logs) > 1):
            self._size -= self._logs.popitem(last=False)[1].size


_logs = _Logs()


def origin_pages(subject: Subject, state: State, first: int = 0) -> list[Subject]:
    return [subject.part(ORIGINS, f"{state.origin_log} {page}") for page in range(first, state.origin_pages)]


def read_origins(transaction: Transaction, subject: Subject) -> OriginLog | None:
    """Pages are only added to, so what an attempt reads stays true even if it has to be made again."""
    state = transaction.read(subject)
    if not state.origin_log:
        return None
    log = _logs.take(subject, state.origin_log, transaction.secret)
    first = log.page
    pages = [transaction.read(page) for page in origin_pages(subject, state, first)]
    with _logs.lock.current():
        for number, page in enumerate(pages, first):
            if number == log.page:
                log.absorb(page)
        _logs.trim(subject, state.origin_log)
    return log


def append_origins(transaction: Transaction, subject: Subject, found: Sequence[Values]) -> None:
    lifetime, state = LIFETIMES[subject.per], transaction.read(subject)
    log_id = state.origin_log or os.urandom(8).hex()
    log = read_origins(transaction, subject) or OriginLog(transaction.secret, log_id)
    for origin, values, span, _ in (log.index.unwritten(one, log.digests) for one in found):
        if not (news := log.index.news(origin, set(log.digests(values)))):
            continue
        last = origin_pages(subject, state, max(state.origin_pages - 1, 0))
        if not last or _is_full(transaction.read(last[0])):
            state = transaction.edit(subject, lifetime)
            state.origin_log, state.origin_pages = log_id, state.origin_pages + 1
            state.renewed = state.renewed or transaction.now
            last = origin_pages(subject, state, state.origin_pages - 1)
        # Sorted, so that nothing shows in which order a person's words came.
        transaction.edit(last[0], lifetime + DAY).origins.append(
            Digests(origin, span, b"".join(sorted(news)))
        )


def _is_full(page: State) -> bool:
    return sum(len(digests.data) + 64 for digests in page.origins) >= PAGE_BYTES
