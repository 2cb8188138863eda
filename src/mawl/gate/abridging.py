"""Keeps a recording in proportion to its turns: a long value refers to the last one in its place.

A place is one value of one agent's calls in one conversation. `mawl.traces.abridged` puts them together.
"""

from __future__ import annotations

from collections.abc import Hashable
from itertools import takewhile
from typing import NamedTuple

import msgspec
from opentelemetry import trace

from mawl import semconv
from mawl.content import deltas
from mawl.content.markers import cut
from mawl.gate.span_writer import SpanWriter

# The characters that a reference must save. One to another run costs this run its independence.
SAVING, SAVING_ACROSS_RUNS = 1024, 4096
_GROWING_RUNS = 2  # in a row that each repeat more than the last, which unrelated runs with one prompt do not
_GROWTH = 16
_LONGEST_CHAIN = 24 * 3600  # seconds. Stores and backends drop old runs
_INSTRUCTING = tuple(b'"role":"%b"}' % role.encode() for role in semconv.INSTRUCTING)  # keys are sorted


class _Last(NamedTuple):
    text: str
    ids: trace.SpanContext
    since: float  # when the whole value that it goes back to was written
    repeated: int  # how much the first value of its run had of the run before
    growing: int  # for how many runs that has grown


def abridge_attributes(span: SpanWriter, place: Hashable) -> None:
    for key in semconv.ABRIDGEABLE:
        text = span.attributes.get(key)
        if isinstance(text, str) and (short := abridge(span, place, key, text)):
            span.add({key: short})


def abridge(span: SpanWriter, place: Hashable, name: str, text: str) -> str | None:
    """The JSON to write in place of `text`, if that is much shorter."""
    if len(text) < SAVING or not span.is_sampled:
        return None
    recent, ids = span.setup.recent_values, span.ids
    own, short = _Last(text, ids, span.started, 0, 0), None
    if last := recent.get((place, name)):
        pieces = list(deltas.pieces(last.text, text))
        repeated = len(text) - sum(len(piece) for piece in pieces if isinstance(piece, str))
        if is_across := last.ids.trace_id != ids.trace_id:
            growing = last.growing + 1 if repeated >= last.repeated + _GROWTH else 0
            own = own._replace(repeated=repeated, growing=growing)
            may_refer = growing > _GROWING_RUNS and span.started - last.since < _LONGEST_CHAIN
        else:
            own, may_refer = own._replace(repeated=last.repeated, growing=last.growing), text != last.text
        if may_refer and repeated >= SAVING:
            written = _stand_in(text, last.ids, pieces, is_across=is_across)
            if len(text) - len(written) >= (SAVING_ACROSS_RUNS if is_across else SAVING):
                own, short = own._replace(since=last.since), written
                span.add({semconv.ABRIDGED: f"{span.attributes.get(semconv.ABRIDGED, '')} {name}".strip()})
    if own.growing >= _GROWING_RUNS:
        span.add({semconv.CONTINUED: True})
    recent.put((place, name), own, len(text))
    return short


def _stand_in(text: str, base: trace.SpanContext, pieces: list[deltas.Piece], *, is_across: bool) -> str:
    """Messages, to other tools too. A run that is read alone still shows its instructions and last words."""
    data = text.encode()
    run, span = trace.format_trace_id(base.trace_id), trace.format_span_id(base.span_id)
    note = {
        "role": "mawl",
        "parts": [{"type": "text", "content": cut(f"what span {span} of run {run} has already")}],
        deltas.KEY: deltas.Delta(run, span, pieces, deltas.checksum(data)),
    }
    items = msgspec.json.decode(data, type=list[msgspec.Raw]) if is_across and text[0] == "[" else []
    first = takewhile(lambda item: bytes(item).endswith(_INSTRUCTING), items[:-1])
    return msgspec.json.encode([*first, note, *(item for item in items[-1:] if len(item) < SAVING)]).decode()
