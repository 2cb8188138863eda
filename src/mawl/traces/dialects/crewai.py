"""CrewAI: its native spans, and what it shares with its OpenInference instrumentor."""

from __future__ import annotations

from mawl import semconv as sc
from mawl.traces.dialects import genai
from mawl.traces.dialects.steps import delegate, fail
from mawl.traces.dialects.values import first, mapping, same_name, text
from mawl.traces.model import Step
from mawl.traces.span import Span
from mawl.traces.trace import Trace

EVENT = "crewai.event_name"

_DELEGATING = ("delegate_work_to_coworker", "ask_question_to_coworker")
_FAILURE = "tool_failure_detected"


def read(span: Span, trace: Trace) -> Step | None:
    attributes = span.attributes
    if attributes.get(EVENT) == _FAILURE:  # a second span for a call that has one already
        return None
    step = genai.read(span, trace)
    if step and step.kind == "agent":  # `gen_ai.agent.name` is a hash
        role = text(first(attributes, "crewai.agent.role", "crewai.subject")) or ""
        step.name = role.strip() or step.name
    elif step and step.kind == "tool":
        mark_delegation(step)
        if report := _failure_reports(trace).get(span.span_id):
            fail(step, message=report.message)
    return step


def mark_delegation(tool: Step) -> None:
    if tool.name.endswith("coworker") and same_name(tool.name) in _DELEGATING and not tool.delegation:
        delegate(tool, str(mapping(tool.input).get("coworker") or "coworker").strip(), "return_to_caller")


def is_task(span: Span) -> bool:
    """Under OpenInference: its input is the agent's whole configuration, and its output holds the task."""
    return "task_key" in span.attributes


def _failure_reports(trace: Trace) -> dict[str, Span]:
    """By the call that each follows. A tool that returns its failure ends OK, and only this shows it."""
    if _FAILURE not in trace.memo:
        reports: dict[str, Span] = {}
        latest: dict[tuple[str, str], str] = {}
        for span in trace.ordered:
            tool = (span.parent_id, str(span.attributes.get(sc.TOOL_NAME)))
            if span.attributes.get(EVENT) != _FAILURE:
                latest[tool] = span.span_id
            elif tool in latest:
                reports[latest[tool]] = span
        trace.memo[_FAILURE] = reports
    return trace.memo[_FAILURE]  # type: ignore[no-any-return]
