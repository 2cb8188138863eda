"""Looks a name up among many names and globs, without trying each."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from itertools import takewhile

from mawl._internal.suggestions import nearest
from mawl.policy.globs import covers, is_glob, overlaps

_WILD = re.compile(r"[][*?]")
_NEIGHBOURS = 8  # on each side, in each order, among which a misspelt name is sought


class Patterns:
    """Each is filed under the plain text that it starts with or, if it starts with a wildcard, ends with."""

    def __init__(self, patterns: Iterable[str]) -> None:
        self._positions = {pattern: at for at, pattern in enumerate(dict.fromkeys(patterns))}
        ends = [(_ends(pattern), pattern) for pattern in self._positions]
        self._heads = _Prefixes((head, pattern) for (head, _), pattern in ends if head)
        self._tails = _Prefixes((tail, pattern) for (head, tail), pattern in ends if not head)

    def overlapping(self, *names: str) -> list[str]:
        """Those that may match what one of the names does, in their first order."""
        found: set[str] = set()
        for name in names:
            (head, tail), is_open = _ends(name), is_glob(name)
            candidates = (*self._heads.fitting(head, is_open), *self._tails.fitting(tail, is_open))
            found.update(pattern for pattern in candidates if overlaps(pattern, name))
        return sorted(found, key=self._positions.__getitem__)

    def cover(self, name: str) -> bool:
        head, tail = _ends(name)
        return covers((*self._heads.fitting(head), *self._tails.fitting(tail)), name)

    def nearest(self, name: str, cutoff: float) -> str | None:
        """Another that is much like it. A slip leaves a name sorted next to the right one, from some end."""
        candidates: Iterable[str] = self._positions
        if len(self._positions) > 16 * _NEIGHBOURS:
            places = ((names, bisect_left(names, key(name), key=key)) for key, names in self._sorted)
            candidates = [
                one for names, at in places for one in names[max(0, at - _NEIGHBOURS) : at + _NEIGHBOURS]
            ]
        return nearest(name, (other for other in candidates if other != name), cutoff)

    @cached_property
    def _sorted(self) -> list[tuple[Callable[[str], str], list[str]]]:
        keys: list[Callable[[str], str]] = [str.casefold, lambda name: name.casefold()[::-1]]
        return [(key, sorted(self._positions, key=key)) for key in keys]


class _Prefixes:
    def __init__(self, filed: Iterable[tuple[str, str]]) -> None:
        self._patterns: dict[str, list[str]] = defaultdict(list)
        for key, pattern in filed:
            self._patterns[key].append(pattern)
        self._keys = sorted(self._patterns)
        self._lengths = set(map(len, self._keys))

    def fitting(self, text: str, is_open: bool = False) -> Iterator[str]:
        """The patterns whose key starts this text and, if more may follow it, those whose key it starts."""
        for length in self._lengths:
            if length <= len(text):
                yield from self._patterns.get(text[:length], ())
        if is_open:
            later = map(self._keys.__getitem__, range(bisect_left(self._keys, text), len(self._keys)))
            for key in takewhile(lambda key: key.startswith(text), later):
                yield from self._patterns[key]


def _ends(pattern: str) -> tuple[str, str]:
    """The plain text at its start, and that at its end, backwards."""
    if not is_glob(pattern):
        return f"{pattern}\0", pattern[::-1]  # closed off, so that `tool_1` is not tried for `tool_10`
    parts = _WILD.split(pattern)
    return parts[0], parts[-1][::-1]
