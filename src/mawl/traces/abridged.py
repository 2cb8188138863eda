"""Puts together the values that a recording has written as differences from earlier ones."""

from __future__ import annotations

from collections.abc import Callable, Collection, Container, Iterable, Iterator
from contextlib import suppress
from operator import attrgetter
from typing import Any

import msgspec
from msgspec.structs import replace

from mawl import semconv as sc
from mawl.content import deltas
from mawl.content.deltas import Delta
from mawl.traces.span import Span

MOST_RESTORED = 2**30  # characters in one run. Past that, values stay abridged and say so
Fetch = Callable[[str], Iterable[Span]]
_Key = tuple[str, str, str]  # a trace's id, a span's, and the name of one of its values


class EarlierValues:
    """The values that others may refer to. One that is no attribute is a key of the span's replay record."""

    def __init__(self, spans: Iterable[Span] = (), fetch: Fetch = lambda _: ()) -> None:
        """`fetch` is given a trace's id, once, if a value goes back to a span that has not been added."""
        self._fetch, self._fetched = fetch, set[str]()
        self._spans: dict[tuple[str, str], dict[str, Any]] = {}
        self._wholes: deltas.Recent[str] = deltas.Recent()
        self._lacking: dict[_Key, str] = {}  # and the run in which it breaks off
        self.add(spans)

    def add(self, spans: Iterable[Span]) -> None:
        for span in spans:
            if (key := (span.trace_id, span.span_id)) not in self._spans:
                self._spans[key] = dict(span.attributes)

    def add_continued(self, spans: Iterable[Span]) -> None:
        """Only those that a later run may need, so that a long file is not held in memory."""
        self.add([span for span in spans if sc.CONTINUED in span.attributes])

    def restore(self, spans: dict[str, Span], keys: Collection[str] = sc.ABRIDGEABLE) -> None:
        """Makes one run's attributes whole, in place. One that cannot be keeps the note of what it lacks."""
        if not (abridged := [span for span in spans.values() if sc.ABRIDGED in span.attributes]):
            return
        own = [span for span in spans.values() if (span.trace_id, span.span_id) not in self._spans]
        self.add(own)
        room = MOST_RESTORED
        for span in sorted(abridged, key=attrgetter("end")):
            names = abridged_in(span.attributes)
            for name in names.intersection(keys, span.attributes):
                if delta_in(written := span.attributes[name]):  # or a framework has overwritten it
                    whole = self.whole(span, name) if room > 0 else None
                    span.attributes[name] = whole or _without_delta(written)
                    room -= len(span.attributes[name])
            span.attributes[sc.ABRIDGED] = " ".join(sorted(names.difference(keys)))
        for span in own:
            del self._spans[span.trace_id, span.span_id]

    def detach(self, spans: Iterable[Span], among: Container[str]) -> None:
        """Makes whole, in place, each value that starts from a run that is not `among` these."""
        for span in (span for span in spans if sc.ABRIDGED in span.attributes):
            attributes = span.attributes
            for name in abridged_in(attributes):
                delta = delta_in(written := written_in(attributes, name))
                if written and delta and delta.trace not in among and (whole := self.whole(span, name)):
                    key = name if name in sc.ABRIDGEABLE else sc.REPLAY_RESULT
                    attributes[key] = attributes[key].replace(written, whole)
                    attributes[sc.ABRIDGED] = " ".join(sorted(abridged_in(attributes) - {name}))

    def whole(self, span: Span, name: str) -> str | None:
        """None if a span that it goes back to is missing, or was changed on its way here."""
        key = span.trace_id, span.span_id, name
        chain: dict[_Key, Delta] = {}
        while (text := self._wholes.get(key)) is None and key not in self._lacking and key not in chain:
            if key[:2] not in self._spans and key[0] not in self._fetched:
                self._fetched.add(key[0])
                self.add_continued(self._fetch(key[0]))
            attributes = self._spans.get(key[:2], {})
            text = written_in(attributes, name)
            if name not in abridged_in(attributes) or (delta := delta_in(text)) is None:
                break
            chain[key], key = delta, (delta.trace, delta.span, name)
        for later, delta in reversed(chain.items()):
            if text := text and delta.apply(text):
                self._wholes.put(later, text, len(text))
            else:
                self._lacking[later] = self._lacking.get(key, delta.trace)
            key = later
        return text or None

    def lacking(self, span: Span, name: str) -> str:
        """The id of the run whose part of a value `whole` did not find."""
        return self._lacking.get((span.trace_id, span.span_id, name), span.trace_id)


def restored(traces: Collection[dict[str, Span]], only: str | None = None) -> Iterator[dict[str, Span]]:
    """Each trace, or `only` one, as a copy that has what the others hold of its values. Oldest first."""
    earlier = EarlierValues()
    for spans in traces:
        earlier.add_continued(spans.values())
    for spans in sorted(traces, key=lambda spans: next(iter(spans.values())).start):
        if only in (None, next(iter(spans.values())).trace_id):
            abridged = (span for span in spans.values() if sc.ABRIDGED in span.attributes)
            whole = spans | {one.span_id: replace(one, attributes=dict(one.attributes)) for one in abridged}
            earlier.restore(whole)
            yield whole


def runs_referred_to(spans: Iterable[Span]) -> set[str]:
    abridged = (span.attributes for span in spans if sc.ABRIDGED in span.attributes)
    found = (delta_in(written_in(one, name)) for one in abridged for name in abridged_in(one))
    return {delta.trace for delta in found if delta}


def abridged_in(attributes: dict[str, Any]) -> set[str]:
    return set(str(attributes.get(sc.ABRIDGED, "")).split())


def written_in(attributes: dict[str, Any], name: str) -> str | None:
    if name in sc.ABRIDGEABLE:
        return text if isinstance(text := attributes.get(name), str) else None
    with suppress(KeyError, TypeError, ValueError, RecursionError, msgspec.DecodeError):
        record = msgspec.json.decode(attributes[sc.REPLAY_RESULT], type=dict[str, msgspec.Raw])
        return bytes(record[name]).decode()
    return None


def delta_in(written: Any) -> Delta | None:
    with suppress(TypeError, ValueError, RecursionError, msgspec.DecodeError):
        for item in msgspec.json.decode(written, type=list[Any]):
            if isinstance(item, dict) and deltas.KEY in item:
                return msgspec.convert(item[deltas.KEY], Delta)
    return None


def _without_delta(written: str) -> str:
    items = msgspec.json.decode(written)
    for item in items:
        if isinstance(item, dict):
            item.pop(deltas.KEY, None)
    return msgspec.json.encode(items).decode()
