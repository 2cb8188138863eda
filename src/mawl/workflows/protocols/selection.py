"""CONCORD's arithmetic: from ratings to satisfaction, and from satisfaction to a leader."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

Scores = Sequence[float | None]  # one for each member; `None` is missing

_PLACES = 9  # 0.35 - 0.30 is less than 0.05 in floating point


def satisfaction(rating: float, worst: float, ideal: float) -> float:
    """A rating on the member's own scale, so that a harsh rater and a generous one weigh alike."""
    return round(min(1.0, max(0.0, (rating - worst) / (ideal - worst))), _PLACES)


def ascending(scores: Iterable[float | None]) -> list[float]:
    return sorted(score for score in scores if score is not None)


def floor(scores: Scores) -> float | None:
    """`None` if a score is missing, since that one may be the lowest."""
    return None if None in scores else ascending(scores)[0]


def select(candidates: Mapping[str, Scores]) -> str | None:
    """The leximin-best of the candidates that most members rated. Of equals, the first.

    Leximin compares floors first, so this one reaches a threshold whenever a fully rated candidate does.
    """
    known = {name: ascending(scores) for name, scores in candidates.items()}
    rated = [name for name in known if known[name]]
    return max(rated, key=lambda name: (len(known[name]), known[name]), default=None)


def replaces(challenger: Scores, leader: Scores, margin: float) -> bool:
    """Whether its sorted scores win by the margin at some position, and lose at none before that."""
    if None in challenger:
        return False
    for ours, theirs in zip(ascending(challenger), ascending(leader), strict=True):
        gain = round(ours - theirs, _PLACES)
        if gain < 0 or gain >= margin:
            return gain > 0
    return False
