"""Tells whether a trace has lost spans: any span names its parent, and mawl's count their children."""

from __future__ import annotations

from mawl import semconv as sc
from mawl.traces.dialects.values import count
from mawl.traces.model import Step
from mawl.traces.span import KINDS, SERVER, Span
from mawl.traces.trace import Trace

_SERVED = (SERVER, KINDS["CONSUMER"])  # of spans whose parent is in another service


def missing_children(trace: Trace) -> dict[str, int]:
    """By the id of each span that counted more calls than the trace has inside it, how many more."""
    missing: dict[str, int] = {}
    for span in trace.ordered:
        attributes = span.attributes
        if sc.CHILDREN in attributes:
            missing[span.span_id] = missing.get(span.span_id, 0) + (count(attributes[sc.CHILDREN]) or 0)
        if sc.UNCOUNTED not in attributes and not attributes.keys().isdisjoint(sc.MARKERS):
            around = str(attributes.get(sc.ENCLOSING_SPAN, span.parent_id))
            missing[around] = missing.get(around, 0) - 1
    return {span_id: number for span_id, number in missing.items() if number > 0}


def lost_a_parent(trace: Trace, roots: list[Step]) -> bool:
    """What another service started lacks the parent of its first span too, and is whole."""
    orphans = trace.orphans
    if "mawl" in trace.dialects:
        if all(span.kind in _SERVED and _is_outermost(span) for span in orphans):
            return False
        orphans = [span for span in orphans if not _is_outermost(span)]
        if any(sc.CHILDREN in span.attributes or sc.ENCLOSING_SPAN in span.attributes for span in orphans):
            return True
    if any(root.inferred for root in roots):
        return True
    is_first = orphans == trace.ordered[:1] and all(root.kind in ("agent", "workflow") for root in roots)
    return bool(orphans) and not is_first


def _is_outermost(span: Span) -> bool:
    """Whether it shows that its process had no call of mawl's around it."""
    attributes = span.attributes
    if sc.MARKERS.isdisjoint(attributes):
        return span.kind in _SERVED
    return sc.UNCOUNTED in attributes and sc.ENCLOSING_SPAN not in attributes
