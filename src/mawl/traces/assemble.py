"""One trace's spans, made into a run."""

from __future__ import annotations

import json
from typing import Any

from mawl import semconv as sc
from mawl.traces.model import Delegation, Ruling, Run, Step, Usage
from mawl.traces.span import Span

_KINDS: dict[Any, Any] = {
    "invoke_agent": "agent",
    "invoke_workflow": "workflow",
    "execute_tool": "tool",
    "chat": "model",
}


def _parsed(value: Any) -> Any:
    try:
        return json.loads(value)
    except (TypeError, ValueError):
        return value


def _step(span: Span) -> Step | None:
    get = span.attributes.get
    kind = _KINDS.get(get(sc.OPERATION))
    if not kind:
        return None
    name = get({"tool": sc.TOOL_NAME, "model": sc.REQUEST_MODEL}.get(kind, sc.AGENT_NAME)) or span.name
    step = Step(kind=kind, name=name, span_id=span.span_id, start=span.start, end=span.end)
    step.attributes, step.events, step.error = span.attributes, list(span.events), get(sc.ERROR_TYPE)
    step.outcome = (
        "denied" if step.error == sc.POLICY_DENIED else "failed" if span.failed else get(sc.STOPPED, "ok")
    )
    given, got = (
        get(sc.TOOL_ARGUMENTS) or get(sc.INPUT_MESSAGES),
        get(sc.TOOL_RESULT) or get(sc.OUTPUT_MESSAGES),
    )
    step.input, step.input_key = _parsed(given), get(sc.INPUT_DIGEST) or given
    step.output, step.output_key = _parsed(got), get(sc.OUTPUT_DIGEST) or got
    step.input_size, step.output_size, step.call_id = (
        get(sc.INPUT_SIZE),
        get(sc.OUTPUT_SIZE),
        get(sc.TOOL_CALL_ID),
    )
    if kind == "model":
        step.usage = Usage(
            get(sc.INPUT_TOKENS), get(sc.OUTPUT_TOKENS), get(sc.CACHE_READ_TOKENS), get(sc.COST_USD)
        )
        step.offered = tuple(offered) if (offered := get(sc.TOOLS_OFFERED)) is not None else None
    if verdict := get(sc.POLICY_DECISION):
        step.ruling = Ruling(
            verdict, bool(get(sc.POLICY_ENFORCED)), get(sc.POLICY_RULE), get(sc.POLICY_REASON)
        )
    return step


def assemble(spans: dict[str, Span]) -> Run | None:
    ordered = sorted(spans.values(), key=lambda span: (span.start, -span.end))
    steps = {span.span_id: step for span in ordered if (step := _step(span))}
    if not steps:
        return None
    delegations = []
    for step in steps.values():
        get = step.attributes.get
        if parent := steps.get(spans[step.span_id].parent_id):
            step.parent, step.agent = parent, parent if parent.kind == "agent" else parent.agent
            parent.children.append(step)
        via = steps.get(get(sc.DELEGATION_VIA, ""))
        if target := get(sc.TRANSFER_TARGET):
            step.delegation = Delegation(
                source=get(sc.AGENT_NAME, "app"),
                target=target,
                mode=get(sc.TRANSFER_MODE, "return_to_caller"),
                span_id=step.span_id,
                caller=step.agent,
                via=step,
            )
        elif via and via.delegation:
            step.delegation, via.delegation.child = via.delegation, step
            via.delegation.depth = get(sc.DELEGATION_DEPTH, 1)
            continue
        elif step.kind == "agent" and (source := get(sc.DELEGATION_FROM) or (step.agent and step.agent.name)):
            step.delegation = Delegation(
                source=source,
                target=step.name,
                mode=get(sc.DELEGATION_MODE, "return_to_caller"),
                span_id=step.span_id,
                caller=step.agent,
                via=via,
                child=step,
                depth=get(sc.DELEGATION_DEPTH, 1),
            )
            if via:
                via.delegation = step.delegation
        if step.delegation:
            step.delegation.refused = step.outcome == "denied"
            delegations.append(step.delegation)
    first = next(iter(steps.values()))
    status: Any = {"denied": "blocked", "failed": "failed"}.get(first.outcome, "completed")
    return Run(
        id=ordered[0].trace_id,
        status=status,
        steps=list(steps.values()),
        delegations=delegations,
        span_count=len(spans),
        service=ordered[0].service,
        start=ordered[0].start,
        end=max(span.end for span in ordered),
    )
