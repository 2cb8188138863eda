"""Each instrumentor's way of describing a call, translated into a `Step`.

A dialect is a module with `read(span, trace) -> Step | None`. It says what one span is. Putting steps in a
tree, merging the spans of one call and finding delegations is the same for all, and happens in `assemble`.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache

from mawl import semconv
from mawl.traces.dialects import (
    adk,
    agent_framework,
    autogen,
    claude_code,
    crewai,
    genai,
    haystack,
    langchain,
    langfuse,
    mawl,
    mcp,
    mlflow,
    monocle,
    openinference,
    openllmetry,
    pydantic_ai,
    strands,
    vercel,
)
from mawl.traces.model import Step
from mawl.traces.span import Span
from mawl.traces.trace import Trace

Read = Callable[[Span, Trace], Step | None]

# In order of precedence: a name, its reader, the attributes that identify it, and part of its scope's name.
# Attributes come first because the console exporter drops scopes, and some backends mix them up.
_DIALECTS: tuple[tuple[str, Read, tuple[str, ...], str | None], ...] = (
    ("vercel", vercel.read, (vercel.OPERATION,), None),
    ("adk", adk.read, (adk.REQUEST, adk.ARGUMENTS, "gcp.vertex.agent.event_id"), "gcp.vertex.agent"),
    ("openinference", openinference.read, (openinference.KIND,), None),
    (
        "openllmetry",
        openllmetry.read,
        (openllmetry.KIND, openllmetry.FORK_KIND, openllmetry.REQUEST_TYPE, openllmetry.GRAPH_NODES),
        None,
    ),
    ("mcp", mcp.read, (semconv.MCP_METHOD,), None),
    ("crewai", crewai.read, (crewai.EVENT, "crewai.subject"), None),
    ("strands", strands.read, (strands.MARKER,), "strands"),
    ("pydantic_ai", pydantic_ai.read, (pydantic_ai.MESSAGES, "agent_name", "logfire.msg"), "pydantic-ai"),
    ("monocle", monocle.read, (monocle.MARKER,), None),
    ("claude_code", claude_code.read, (claude_code.MARKER,), "claude_code"),
    ("agent_framework", agent_framework.read, (), "agent_framework"),
    ("autogen", autogen.read, (), "autogen"),
    ("genai", langchain.read, (), "langchain"),
)
# Platforms that have a dialect of their own, and also add it to the spans that they are sent in any other.
_PLATFORMS = {
    langfuse.MARKER: ("langfuse", langfuse.read, langfuse.TABLE),
    mlflow.MARKER: ("mlflow", mlflow.read, mlflow.TABLE),
}
_MARKERS = mawl.MARKERS.union(_PLATFORMS, *(markers for _, _, markers, _ in _DIALECTS))


def read(span: Span, trace: Trace) -> Step | None:
    """The step that a span describes, if it describes one."""
    if span.name.startswith("haystack."):  # without content, some of its spans have no attribute at all
        name, step = "haystack", haystack.read(span, trace)
    elif _MARKERS.isdisjoint(span.attributes):
        name, reader = _choose(span.scope, None)
        step = reader(span, trace)
    else:
        name, step = _read_marked(span, trace, _MARKERS.intersection(span.attributes))
    if step is not None:
        trace.dialects.add(name)
    return step


def _read_marked(span: Span, trace: Trace, markers: frozenset[str]) -> tuple[str, Step | None]:
    name, reader = _choose(span.scope, markers)
    step = reader(span, trace)
    if not mawl.MARKERS.isdisjoint(markers):
        return "mawl", mawl.annotate(step, span)
    for marker in markers.intersection(_PLATFORMS):
        platform, reader, table = _PLATFORMS[marker]
        if step is not None:
            table.complete(step, span, trace)
        elif name in ("genai", "pydantic_ai") and semconv.OPERATION not in span.attributes:
            name, step = platform, reader(span, trace)
    return name, step


@lru_cache(maxsize=256)
def _choose(scope: str, markers: frozenset[str] | None) -> tuple[str, Read]:
    for name, reader, own, _ in _DIALECTS:
        if markers and not markers.isdisjoint(own):
            return name, reader
    for name, reader, _, part in _DIALECTS:
        if part and part in scope:
            return name, reader
    return "genai", genai.read
