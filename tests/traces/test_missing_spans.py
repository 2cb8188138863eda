"""Spans get lost. A healthy run with any one of them gone is still read, and still has no fault."""

import pytest

from mawl.evaluation import Evaluator
from support.dialects import SAMPLES
from support.spans import edges

score = Evaluator()


def faults(run):
    return [finding.message for finding in score(run).findings if finding.severity != "info"]


@pytest.mark.parametrize("dialect", SAMPLES)
def test_losing_any_one_span_invents_no_fault(dialect):
    trace = SAMPLES[dialect]()
    whole = trace.run()
    assert faults(whole) == []
    for lost in trace.spans:
        run = trace.run([span for span in trace.spans if span is not lost])
        assert faults(run) == [], lost.name
        assert run.status in ("completed", "incomplete"), lost.name
        assert run.lost_spans == (run.status == "incomplete"), lost.name
        assert sorted(run.missing_parents) == [span.id for span in trace.spans if span.parent == lost.id]
        assert {edge.lower() for edge in edges(run)} <= set(edges(whole)), lost.name
        assert tokens(run) <= tokens(whole), lost.name


def tokens(run):
    return sum(step.usage.input_tokens for step in run.steps if step.usage)
