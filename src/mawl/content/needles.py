"""Finds any of many texts in another, at a cost that does not grow with their number."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import AnyStr, Generic

_HEAD = 4  # characters by which a text is filed
_FEW = 200  # up to this many, a search for each is quicker than a look-up at each place


class Needles(Generic[AnyStr]):
    """It only grows, in such a way that others may search it while one thread adds."""

    def __init__(self, texts: Iterable[AnyStr] = ()) -> None:
        self._texts: list[AnyStr] = []
        self._known: set[AnyStr] = set()
        self._short: list[AnyStr] = []  # too short to be filed
        self._lengths: dict[AnyStr, tuple[int, ...]] = {}  # by head
        for text in texts:
            self.add(text)

    def __len__(self) -> int:
        return len(self._texts)

    def __contains__(self, text: AnyStr) -> bool:
        return text in self._known

    def add(self, text: AnyStr) -> None:
        if not text or text in self._known:
            return
        self._known.add(text)
        lengths: tuple[int, ...] = self._lengths.get(text[:_HEAD], ())
        if len(text) < _HEAD:
            self._short.append(text)
        elif len(text) not in lengths:
            self._lengths[text[:_HEAD]] = (*lengths, len(text))
        self._texts.append(text)

    def any_in(self, data: AnyStr) -> bool:
        if len(self._texts) > _FEW:
            return next(self.places(data), None) is not None
        return any(map(data.__contains__, self._texts))

    def places(self, data: AnyStr) -> Iterator[tuple[int, int]]:
        """The start and end of each, overlapping ones too, in no order."""
        is_many, lengths = len(self._texts) > _FEW, self._lengths
        for text in self._short if is_many else self._texts:
            start = -1
            while (start := data.find(text, start + 1)) >= 0:
                yield start, start + len(text)
        for start in [at for at in range(len(data)) if data[at : at + _HEAD] in lengths] if is_many else ():
            for length in lengths[data[start : start + _HEAD]]:
                if start + length <= len(data) and data[start : start + length] in self._known:
                    yield start, start + length
