"""Langfuse: what its SDKs send, and what it adds to the spans of other dialects."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from mawl.traces.dialects import runnables
from mawl.traces.dialects.steps import fail
from mawl.traces.dialects.table import Table, find
from mawl.traces.dialects.values import mapping, parsed
from mawl.traces.formats.langfuse import PREFIX
from mawl.traces.model import Step
from mawl.traces.span import Span
from mawl.traces.trace import Trace

MARKER = PREFIX + "type"
TABLE = Table(
    input=(PREFIX + "input",),
    output=(PREFIX + "output",),
    model=(PREFIX + "model.name",),
    provider=(PREFIX + "metadata.ls_provider",),
    usage=(PREFIX + "usage_details",),
    cost=(PREFIX + "cost_details total",),
    offered=(PREFIX + "input tools",),
)

_METADATA = PREFIX + "metadata"


def read(span: Span, trace: Trace) -> Step | None:
    kind = str(span.attributes[MARKER]).lower()
    if kind == "span" and find(
        span, (PREFIX + "output tool_call_id",)
    ):  # from before it had a type for tools
        kind = "tool"
    if kind in ("generation", "tool"):
        step = TABLE.read("tool" if kind == "tool" else "model", span, trace)
    elif graph := runnables.read(span, span.name, trace, _metadata):
        TABLE.complete(step := graph, span, trace)
    elif kind == "agent" and not runnables.is_part(span, trace, _metadata):
        step = TABLE.read("agent", span, trace)
    else:
        return None
    if span.attributes.get(PREFIX + "level") == "ERROR" and not span.failed:
        fail(step, "error", find(span, (PREFIX + "status_message",)))
    return step


def _metadata(span: Span) -> Mapping[str, Any]:
    fields = ((key.partition(f"{_METADATA}.")[2], value) for key, value in span.attributes.items())
    return mapping(span.attributes.get(_METADATA)) | {key: parsed(value) for key, value in fields if key}
