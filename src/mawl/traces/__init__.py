"""Reading traces: files, to spans, through dialects, to runs. `docs/traces.md` has what is accepted."""

from mawl.traces.lookup import read_store, resolve
from mawl.traces.model import Delegation, Ruling, Run, Step, Usage
from mawl.traces.reader import Reader, parse_spans, runs_from_spans
from mawl.traces.source import Problem
from mawl.traces.span import Span, TraceError

__all__ = [
    "Delegation",
    "Problem",
    "Reader",
    "Ruling",
    "Run",
    "Span",
    "Step",
    "TraceError",
    "Usage",
    "parse_spans",
    "read_store",
    "resolve",
    "runs_from_spans",
]
