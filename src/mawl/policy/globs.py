"""Name patterns: `*` is any run of characters, `?` is one, and `[abc]` is one of those listed."""

from __future__ import annotations

import fnmatch
import re
from collections.abc import Callable, Iterable

_WILDCARD = re.compile(r"[*?[]")


def is_glob(pattern: str) -> bool:
    return _WILDCARD.search(pattern) is not None


def escape(name: str) -> str:
    """The pattern that matches this name and no other."""
    return _WILDCARD.sub(r"[\g<0>]", name)


def matcher(patterns: str | Iterable[str]) -> Callable[[str], bool]:
    """A test of whether a whole name matches any of the patterns. Case matters, and `*` spans newlines."""
    # Every pattern also matches its own text, so that `http://[::1]/mcp` means what it seems to.
    literal = frozenset([patterns] if isinstance(patterns, str) else patterns)
    # fnmatch puts each `*` in an atomic group, so no name can make the match backtrack exponentially.
    wild = "|".join(fnmatch.translate(pattern) for pattern in sorted(literal) if is_glob(pattern))
    if not wild:
        return literal.__contains__
    match = re.compile(wild).match
    return lambda name: name in literal or match(name) is not None


def covers(patterns: str | Iterable[str], other: str) -> bool:
    """Whether one of the patterns surely matches every name that the pattern `other` does."""
    return any(_cover(pattern, other) for pattern in ([patterns] if isinstance(patterns, str) else patterns))


def _cover(pattern: str, other: str) -> bool:
    if pattern == other or not is_glob(pattern):
        return pattern == other
    if not is_glob(other):
        return fnmatch.fnmatchcase(other, pattern)
    stand_in = re.sub(r"\[.*\]|[*?]", "\0", other)  # a character that only a star can match
    return "?" not in pattern and "[" not in pattern and fnmatch.fnmatchcase(stand_in, pattern)


def overlaps(patterns: str | Iterable[str], other: str) -> bool:
    """Whether some name may match both `other` and one of the patterns. It errs toward yes."""
    return any(
        _overlap(pattern, other) for pattern in ([patterns] if isinstance(patterns, str) else patterns)
    )


def _overlap(one: str, other: str) -> bool:
    if not is_glob(one) or not is_glob(other):
        return _cover(one, other) or _cover(other, one)
    ours, theirs = re.split(r"[][*?]", one), re.split(r"[][*?]", other)
    heads, tails = sorted((ours[0], theirs[0]), key=len), sorted((ours[-1], theirs[-1]), key=len)
    return heads[1].startswith(heads[0]) and tails[1].endswith(tails[0])
