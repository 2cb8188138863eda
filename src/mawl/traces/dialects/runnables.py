"""Which of LangChain's chains are agents. Its tracers mark as one whatever has `agent` in its name."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from typing import Any

from mawl.traces.dialects import langchain
from mawl.traces.dialects.steps import new_step
from mawl.traces.model import Step
from mawl.traces.span import Span
from mawl.traces.trace import Trace

Metadata = Callable[[Span], Mapping[str, Any]]

_PART = re.compile(r"Runnable[A-Z]|\w*Parser$")
_PART_OF_A_TURN = re.compile(r"agent_scratchpad|(Agent|ReAct|SelfAsk)\w*OutputParser")


def read(span: Span, name: str, trace: Trace, metadata: Metadata) -> Step | None:
    """The agent or workflow that a chain is, if it is a graph or an `AgentExecutor` of any name."""
    step = langchain.graph(span, name, trace, metadata)
    if step is None and not _PART.match(name):
        parts = (part for turn in trace.children(span) for part in trace.children(turn))
        if name == "AgentExecutor" or any(_PART_OF_A_TURN.search(part.name) for part in parts):
            return new_step("agent", name, span)
    return step


def is_part(span: Span, trace: Trace, metadata: Metadata) -> bool:
    """Whether a chain that is marked as an agent is only part of one, or a node around one."""
    if _PART.match(span.name):
        return True
    if not (node := metadata(span).get(langchain.NODE)):
        return False
    holds_graph = any(langchain.graph(child, child.name, trace, metadata) for child in trace.children(span))
    return holds_graph or span.name == "agent" or node != span.name
