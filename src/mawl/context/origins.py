"""Which values a run or conversation has met, and where."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Collection, Hashable, Set
from itertools import compress
from typing import Generic, NamedTuple, TypeVar

from mawl.state import Origin

K = TypeVar("K", bound=Hashable)  # a value, or its digest

USER, SYSTEM, APPROVAL = Origin("user"), Origin("system"), Origin("approval")
WRITTEN = Origin("written")  # by a call with side effects, with no person's word for it
MOST_VALUES = 200_000  # of tools, and as many again of people
MOST_ORIGINS = 1000
_RECENT_BYTES = 2**20


class Values(NamedTuple):
    origin: Origin
    values: Collection[str]
    span: str = ""
    bare: list[str] | None = None  # of a result's values, in the form in which written ones are kept


class OriginIndex(Generic[K]):
    def __init__(self) -> None:
        self.by_origin: dict[Origin, dict[K, str]] = {}  # with the span of the call that returned each
        self.sizes = {"tools": 0, "people": 0}

    @property
    def is_full(self) -> bool:
        """Whether results and writes are no longer followed."""
        return self.sizes["tools"] >= MOST_VALUES or len(self.by_origin) >= MOST_ORIGINS

    def news(self, origin: Origin, values: Set[K]) -> Set[K]:
        """Those of the values that are to be added."""
        if self.sizes["people"] >= MOST_VALUES if origin in (USER, SYSTEM, APPROVAL) else self.is_full:
            return set()
        return set(values).difference(known) if (known := self.by_origin.get(origin)) else values

    def unwritten(self, found: Values, keyed: Callable[[list[str]], list[K]]) -> Values:
        """A result's values, less those that a call has written. They gain nothing by being read back."""
        if not (found.bare and (written := self.by_origin.get(WRITTEN))):
            return found
        is_new = [key not in written for key in keyed(found.bare)]
        return found._replace(values=[*compress(found.values, is_new)], bare=[*compress(found.bare, is_new)])

    def add(self, origin: Origin, values: Set[K], span: str) -> None:
        if values := self.news(origin, values):
            added = dict.fromkeys(values, span)
            if (known := self.by_origin.setdefault(origin, added)) is not added:
                known.update(added)
            self.sizes["people" if origin in (USER, SYSTEM, APPROVAL) else "tools"] += len(values)


class Result(NamedTuple):
    """What a call returned, as JSON."""

    name: str  # of the tool. Empty for a model or an agent
    span: str
    data: bytes


class Recent:
    """The last megabyte of some results."""

    def __init__(self) -> None:
        self.results: deque[Result] = deque()
        self._size = 0

    def add(self, result: Result) -> None:
        self.results.append(result := result._replace(data=result.data[:_RECENT_BYTES]))
        self._size += len(result.data) + 100
        while self._size > _RECENT_BYTES and len(self.results) > 1:
            self._size -= len(self.results.popleft().data) + 100


class RunOrigins:
    """A run's own, which stay in this process and so need no digests."""

    def __init__(self) -> None:
        self.index = OriginIndex[str]()
        self.results = Recent()  # of tools, to say in which a value was
        self.answers = Recent()  # given to the app itself, which may pass them on
        self.expects_instructions = False  # a person has spoken, and nothing has answered yet
        self.is_stored = True  # all of it, in some conversation

    def all_values(self) -> list[Values]:
        return [Values(origin, list(values)) for origin, values in self.index.by_origin.items()]
