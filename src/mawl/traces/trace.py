"""The spans of one trace, for dialects that need a span's parent or children."""

from __future__ import annotations

from collections import defaultdict
from functools import cached_property
from operator import attrgetter
from typing import Any

from mawl import semconv
from mawl.traces.span import Span

_IN_TIME = attrgetter("start", "end", "span_id")


class Trace:
    def __init__(self, spans: dict[str, Span]) -> None:
        self.spans = spans
        self.orphans: list[Span] = []  # whose parent is not here
        self.ordered = self._parents_first()
        self.dialects: set[str] = set()
        # What dialects note as they read, by span id.
        self.callers: dict[str, str] = {}  # the agent that made a call but has no span; "" for the latest one
        self.leaves: set[str] = set()  # steps that stand beside the spans under them, not above them
        self.destinations: dict[str, str] = {}  # where a tool sent control, which may or may not be an agent
        self.memo: dict[str, Any] = {}  # what a dialect has worked out for the whole trace

    def parent(self, span: Span) -> Span | None:
        return self.spans.get(span.parent_id)

    def children(self, span: Span) -> list[Span]:
        return self._children.get(span.span_id, [])

    @cached_property
    def _children(self) -> dict[str, list[Span]]:
        children = defaultdict(list)
        for span in self.ordered:
            children[span.parent_id].append(span)
        return children

    def _parents_first(self) -> list[Span]:
        """In order of starting, except that no span comes before its parent, whatever the clocks say."""
        placed: dict[str, Span] = {}
        waiting: dict[str, list[Span]] = {}
        for span in sorted(self.spans.values(), key=_IN_TIME):
            if span.parent_id not in self.spans:
                enclosing = str(span.attributes.get(semconv.ENCLOSING_SPAN))
                span.parent_id = enclosing if enclosing in self.spans else span.parent_id
            parent = span.parent_id
            if parent and parent not in placed:
                if parent in self.spans:
                    waiting.setdefault(parent, []).append(span)
                    continue
                self.orphans.append(span)
            placed[span.span_id] = span
            if waiting:
                _release(span, waiting, placed)
        for spans in list(waiting.values()):  # only a cycle of parents leaves any
            for span in spans:
                if span.span_id not in placed:
                    span.parent_id = ""
                    self.orphans.append(span)
                    placed[span.span_id] = span
                    _release(span, waiting, placed)
        return list(placed.values())


def _release(parent: Span, waiting: dict[str, list[Span]], placed: dict[str, Span]) -> None:
    released = [parent]
    for span in released:  # grows as it is walked
        placed[span.span_id] = span
        released += waiting.pop(span.span_id, ())
