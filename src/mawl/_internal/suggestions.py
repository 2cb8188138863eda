"""The right name that a wrong one is nearest to."""

from __future__ import annotations

import difflib
from collections.abc import Iterable


def suggest(name: object, known: Iterable[str]) -> str:
    """The end of a message about a wrong name: the nearest right one, or else all of them."""
    names = list(known)
    if near := nearest(str(name), names):
        return f"did you mean {near!r}?"
    return f"expected one of {', '.join(names)}"


def nearest(name: str, known: Iterable[str], cutoff: float = 0.6) -> str | None:
    by_folded = {candidate.casefold(): candidate for candidate in known}
    close = difflib.get_close_matches(name[:200].casefold(), by_folded, n=1, cutoff=cutoff)
    return by_folded[close[0]] if close else None
