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
