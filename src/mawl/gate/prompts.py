"""Recognises rendered prompts in a model's input.

A prompt reaches a framework as plain text, at any time and from any thread, so nothing but the text itself
can say which call it went into. `mawl.prompts` leaves each rendering here, and model calls look for them.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

from mawl import semconv
from mawl.content import encode
from mawl.content.history import EncodedHistory
from mawl.gate.calls import Attributes

MOST_BYTES = 16 * 1024 * 1024
MOST_RENDERINGS = 2048  # of one prompt
MOST_PROMPTS = 1024
_OVERHEAD = 256  # bytes that a rendering takes besides its text
_ANCHOR = 64  # characters
_MOST_PLACES = 16  # past this many occurrences of an anchor, a plain search is quicker
_MOST_SEARCHES = 256  # but each reads the whole input, so only the latest renderings get one


class Identity(NamedTuple):
    name: str
    version: str
    hash: str
    leads: bool  # it is an agent's own prompt, and so the one to name when there are several


class _Rendering(NamedTuple):
    anchor_at: int
    nested: tuple[Identity, ...]  # the prompts that were in its variables


@dataclass(slots=True)
class _Shelf:
    """One prompt's renderings, as they read inside an encoded input; the longest unused first."""

    anchor: bytes  # in every one of them, so that one search rules them all out
    renderings: dict[bytes, _Rendering] = field(default_factory=dict)
    size: int = 0


class _Match(NamedTuple):
    start: int
    end: int
    identity: Identity
    nested: tuple[Identity, ...]


class Rendered:
    def __init__(self) -> None:
        self.shelves: dict[Identity, _Shelf] = {}
        self._size = 0
        self._lock = threading.RLock()

    def keep(self, identity: Identity, text: str, fixed: str, values: Iterable[str]) -> None:
        """`fixed` is a part of the template, which its renderings have in common."""
        needle = _encoded(text.strip())  # frameworks strip instructions
        if not needle or len(needle) > MOST_BYTES // 2:
            return
        nested = tuple(dict.fromkeys(one for value in values for one in self.found_in(_encoded(value))))
        with self._lock:
            shelf = self.shelves.pop(identity, None) or _Shelf(_encoded(fixed.strip()[-_ANCHOR:]))
            self.shelves[identity] = shelf
            if shelf.anchor not in needle:  # the text was escaped for an assembly
                shelf.anchor = b""
            if shelf.renderings.pop(needle, None) is None:
                self._count(shelf, len(needle) + _OVERHEAD)
            shelf.renderings[needle] = _Rendering(needle.find(shelf.anchor), nested)
            self._trim(shelf)

    def _count(self, shelf: _Shelf, size: int) -> None:
        shelf.size += size
        self._size += size

    def _trim(self, grown: _Shelf) -> None:
        """The prompt that holds most gives way, so that a busy one never pushes out one rendered at start."""
        if len(self.shelves) > MOST_PROMPTS:
            self._size -= self.shelves.pop(next(iter(self.shelves))).size
        while (crowded := len(grown.renderings) > MOST_RENDERINGS) or self._size > MOST_BYTES:
            shelf = grown if crowded else max(self.shelves.values(), key=lambda shelf: shelf.size)
            oldest = next(iter(shelf.renderings))
            del shelf.renderings[oldest]
            self._count(shelf, -len(oldest) - _OVERHEAD)

    def found_in(self, data: bytes) -> list[Identity]:
        """In order of appearance."""
        return [one for group in self._groups(data) for one in group]

    def _groups(self, data: bytes) -> Iterator[list[Identity]]:
        """A group has more than one prompt if several render to the very same text."""
        with self._lock:
            matches = [match for entry in list(self.shelves.items()) for match in self._matches(data, *entry)]
        places: dict[tuple[int, int], list[_Match]] = {}
        for match in sorted(matches, key=lambda match: (match.start, -match.end, match.identity)):
            places.setdefault((match.start, match.end), []).append(match)
        reach = 0
        for (_, end), alike in places.items():
            if end > reach:  # or else it is only a part of another: of the next version, say
                reach = end
                nested = dict.fromkeys(one for match in alike for one in match.nested)
                yield [match.identity for match in alike if match.identity not in nested or len(alike) == 1]
                yield from ([one] for one in nested)

    def _matches(self, data: bytes, identity: Identity, shelf: _Shelf) -> list[_Match]:
        anchors = _places(data, shelf.anchor)
        if not anchors:
            return []
        renderings = shelf.renderings
        if len(anchors) < _MOST_PLACES:
            starts = [
                (anchor - offset, needle)
                for anchor in anchors
                for needle, (offset, _) in renderings.items()
                if anchor >= offset and data.startswith(needle, anchor - offset)
            ]
        else:
            recent = islice(reversed(renderings), _MOST_SEARCHES)
            starts = [(start, needle) for needle in recent for start in _places(data, needle)]
        for _, needle in starts:
            renderings[needle] = renderings.pop(needle)
            self.shelves[identity] = self.shelves.pop(identity)
        return [_Match(at, at + len(needle), identity, renderings[needle].nested) for at, needle in starts]

    def attributes(self, data: bytes | EncodedHistory) -> Attributes:
        """What a model span says of the prompts in its input."""
        if isinstance(data, EncodedHistory):
            with self._lock:
                anchors = [shelf.anchor for shelf in self.shelves.values()]
            places = {at for anchor in anchors for at in data.having(anchor)}
            data = b",".join([data.messages[at] for at in sorted(places)])
        groups = [group for group in self._groups(data) if group]
        if not groups:
            return {}
        main = max(groups, key=lambda group: any(one.leads for one in group))
        keys = (semconv.PROMPT_NAME, semconv.PROMPT_VERSION, semconv.PROMPT_HASH)
        # Of prompts that cannot be told apart, only what they have in common is certain.
        said: Attributes = {
            key: values[0]
            for key, values in zip(keys, zip(*main, strict=True), strict=False)
            if len(set(values)) == 1
        }
        every = dict.fromkeys(f"{one.name}@{one.version} {one.hash}" for group in groups for one in group)
        return said | {semconv.PROMPTS: tuple(every)} if len(every) > 1 else said

    def _unlock(self) -> None:
        self._lock = threading.RLock()


def _encoded(text: str) -> bytes:
    return encode(text)[1:-1]


def _places(data: bytes, part: bytes) -> list[int]:
    places: list[int] = []
    while len(places) < _MOST_PLACES and (at := data.find(part, places[-1] + 1 if places else 0)) >= 0:
        places.append(at)
    return places


rendered = Rendered()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=rendered._unlock)  # another thread may have held the lock
