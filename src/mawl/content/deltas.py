"""A text as its difference from an earlier one, so that a growing history is stored once."""

from __future__ import annotations

import zlib
from collections.abc import Hashable, Iterator
from contextlib import suppress
from typing import Generic, TypeVar

from msgspec import Struct

T = TypeVar("T")
Piece = str | tuple[int, int]  # new text, or the start and end, in characters, of a part of the earlier one

KEY = "mawl.delta"
_SHORTEST = 32  # characters that are worth a reference
_BLOCKS = 2, 8  # into which the earlier text is cut, to look for each in the new one
_RECENT_SIZE = 64 * 2**20


class Delta(Struct):
    trace: str  # the ids of the span that has the earlier text, under the same name
    span: str
    pieces: list[Piece]
    checksum: str  # of the whole: its length in bytes, and its CRC-32

    def apply(self, earlier: str) -> str | None:
        """None if that is not the text that it was made from."""
        bounds = [at for piece in self.pieces if not isinstance(piece, str) for at in piece]
        if [0, *bounds] != sorted([0, *bounds]):  # repeats would let a short trace stand for a vast text
            return None
        text = "".join(p if isinstance(p, str) else earlier[p[0] : p[1]] for p in self.pieces)
        return text if checksum(text.encode()) == self.checksum else None


def checksum(data: bytes) -> str:
    return f"{len(data)}-{zlib.crc32(data):08x}"


def pieces(old: str, new: str) -> Iterator[Piece]:
    """`new`, with references in place of its long parts that `old` has in the same order."""
    return filter(None, _pieces(old, new, 0))


def _pieces(old: str, new: str, offset: int) -> Iterator[Piece]:
    while True:
        if (same := _common_start(old, new)) >= _SHORTEST:
            yield offset, offset + same
            old, new, offset = old[same:], new[same:], offset + same
        if (anchor := _anchor(old, new)) is None:
            yield new
            return
        before = _common_start(old[: anchor[0]][::-1], new[: anchor[1]][::-1])
        start, at = anchor[0] - before, anchor[1] - before
        yield from _pieces(old[:start], new[:at], offset)
        old, new, offset = old[start:], new[at:], offset + start


def _common_start(one: str, other: str) -> int:
    """Its length, by halving, so that the comparing is done in C."""
    low, high = 0, min(len(one), len(other))
    while low < high:
        middle = (low + high + 1) // 2
        low, high = (middle, high) if one.startswith(other[low:middle], low) else (low, middle - 1)
    return low


def _anchor(old: str, new: str) -> tuple[int, int] | None:
    """Where a long part that they share is in each."""
    for count in _BLOCKS:
        if (size := len(old) // count) >= _SHORTEST:
            for start in range(0, size * count, size):
                if (at := new.find(old[start : start + size])) >= 0:
                    return start, at
    return None


class Recent(Generic[T]):
    """The values that were put last, up to a total size."""

    def __init__(self) -> None:
        self._held: dict[Hashable, tuple[T, int]] = {}
        self._size = 0

    def get(self, key: Hashable) -> T | None:
        return held[0] if (held := self._held.get(key)) else None

    def put(self, key: Hashable, value: T, size: int) -> None:
        self._drop(key)
        with suppress(RuntimeError):  # another thread has changed it, and makes room too
            while self._size + size > _RECENT_SIZE and self._held:
                self._drop(next(iter(self._held), None))
        self._held[key] = value, size
        self._size += size

    def _drop(self, key: Hashable) -> None:
        if held := self._held.pop(key, None):
            self._size -= held[1]
