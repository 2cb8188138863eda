"""How ACCORD merges what its members say, with no vote and no model's judgement."""

from __future__ import annotations

import difflib
import functools
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple, TypeVar

SAME, NEAR = 0.72, 0.55

K = TypeVar("K", bound=Hashable)


class Similarity(NamedTuple):
    name: str
    of: Callable[[str, str], float]


def _ratio(one: str, other: str) -> float:
    # Sorted, because difflib's ratio depends on which text comes first.
    first, second = sorted([one.casefold(), other.casefold()])
    return difflib.SequenceMatcher(None, first, second, autojunk=False).ratio()


def similarity(choice: str = "auto", folder: Path = Path()) -> Similarity:
    """`difflib`, or the cosine under an embedding model. `auto` is the default model if that is on disk."""
    if choice == "difflib":
        return Similarity(choice, _ratio)
    from mawl.workflows import embedding

    if choice == "auto":
        return similarity(embedding.DEFAULT_MODEL if _default_on_disk() else "difflib")
    embed = embedding.load(choice, folder)
    vector = functools.lru_cache(1024)(lambda text: embed([text])[0])
    return Similarity(choice, lambda one, other: float(vector(one) @ vector(other)))


def _default_on_disk() -> bool:
    from mawl.workflows import embedding

    return find_spec("fastembed") is not None and embedding.downloaded() is not None


def clusters(texts: Mapping[K, str], similar: Similarity) -> list[list[K]]:
    """Each text joins the cluster whose first text is most like it, if that is the same by `SAME`."""
    found: list[list[K]] = []
    for key, text in texts.items():
        likeness = [similar.of(texts[cluster[0]], text) for cluster in found]
        if likeness and max(likeness) >= SAME:
            found[likeness.index(max(likeness))].append(key)
        else:
            found.append([key])
    return found


def coverage(supports: Sequence[int]) -> float | None:
    """The share of all support that goes to statements which more than one member made."""
    return 1 - supports.count(1) / sum(supports) if supports else None


def cover(offers: Mapping[K, Collection[int]]) -> dict[int, K]:
    """Greedy set cover: the offer that covers most of what is left takes it. Of equals, the first."""
    taken: dict[int, K] = {}
    while left := {key: new for key, items in offers.items() if (new := set(items) - taken.keys())}:
        best = max(left, key=lambda key: len(left[key]))
        taken.update(dict.fromkeys(left[best], best))
    return taken
