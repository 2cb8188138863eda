"""Finds protected texts in data, knowing only their lengths and keyed hashes."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator

from mawl.state import Holder, Mark

SHORTEST = 6  # shorter text turns up by chance
_SPAN = 4  # bytes of data behind each byte of a fingerprint
_END = SHORTEST - _SPAN + 1  # bytes of a fingerprint that stand for one end of a text


class Marks:
    def __init__(self, key: bytes) -> None:
        self.key = key
        self.holders: dict[Holder, None] = {}  # in order
        self._tables = [hashlib.shake_256(key + bytes([shift])).digest(256) for shift in range(_SPAN)]
        self._by_head: dict[bytes, dict[int, set[bytes]]] = {}  # then by length, the tails
        self._by_digest: dict[bytes, tuple[Holder, ...]] = {}
        self.count = 0

    def __contains__(self, mark: Mark) -> bool:
        return mark.holder in self._by_digest.get(mark.digest, ())

    def make(self, text: bytes, holder: Holder) -> Mark:
        ends = self._fingerprint(text[:SHORTEST] + text[-SHORTEST:])
        return Mark(len(text), ends[:_END], ends[-_END:], self._digest(text), holder)

    def add(self, mark: Mark) -> None:
        if mark not in self:
            self._by_digest[mark.digest] = (*self._by_digest.get(mark.digest, ()), mark.holder)
            self._by_head.setdefault(mark.head, {}).setdefault(mark.length, set()).add(mark.tail)
            self.holders[mark.holder] = None
            self.count += 1

    def find(self, data: bytes) -> list[tuple[int, int, tuple[Holder, ...]]]:
        """The start, end and holders of each protected text in the data."""
        if len(data) < SHORTEST:
            return []
        fingerprint, found = self._fingerprint(data), []
        for start in self._starts(fingerprint):
            for length, tails in list(self._by_head[fingerprint[start : start + _END]].items()):
                end = start + length
                fits = fingerprint[end - SHORTEST : end - SHORTEST + _END] in tails
                if fits and (holders := self._by_digest.get(self._digest(data[start:end]))):
                    found.append((start, end, holders))
        return found

    def _starts(self, fingerprint: bytes) -> Iterator[int]:
        """Where a text may start: by a search for each head or a look-up at each place, whichever is less."""
        heads, size = self._by_head, len(fingerprint)
        if len(heads) * (1 + size // 100) > size:
            yield from [start for start in range(size) if fingerprint[start : start + _END] in heads]
            return
        for head in list(heads):
            start = -1
            while (start := fingerprint.find(head, start + 1)) >= 0:
                yield start

    def _fingerprint(self, data: bytes) -> bytes:
        """A keyed hash of the four bytes at each place, by tabulation, and for all places at once."""
        size, hashed = len(data) - _SPAN + 1, 0
        for shift, table in enumerate(self._tables):
            hashed ^= int.from_bytes(data[shift : shift + size].translate(table))
        return hashed.to_bytes(size)

    def _digest(self, text: bytes) -> bytes:
        return hashlib.blake2b(text, key=self.key, digest_size=12).digest()
