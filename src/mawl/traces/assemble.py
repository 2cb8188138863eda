"""Assembles one trace's spans into a run: a tree with one step for each real call."""

from __future__ import annotations

from operator import attrgetter

from mawl import semconv as sc
from mawl.traces import delegations, dialects, losses
from mawl.traces.abridged import EarlierValues
from mawl.traces.dialects import mawl
from mawl.traces.dialects.steps import inferred_agent
from mawl.traces.merging import Merger
from mawl.traces.model import Run, Status, Step
from mawl.traces.span import Span
from mawl.traces.trace import Trace

_START, _END, _SCOPE = attrgetter("start"), attrgetter("end"), attrgetter("scope")
_OUTCOME = attrgetter("outcome")
_STATUS: dict[str, Status] = {"ok": "completed", "failed": "failed", "denied": "blocked"}


def assemble(spans: dict[str, Span]) -> Run | None:
    """`None` if the trace holds no agent, tool or model call."""
    EarlierValues().restore(spans)
    trace = Trace(spans)
    tree = _Tree(trace)
    steps = tree.build()
    if not any(map(_is_activity, steps)):
        return None
    found = delegations.find(steps, trace)
    if "interrupted" in map(_OUTCOME, steps):
        steps = _without_reentered(steps)
    in_time = sorted(steps, key=_START)
    if in_time != steps:  # clocks disagreed, or a parent started with its child
        for step in steps:
            step.children.sort(key=_START)
    first = trace.ordered[0]
    is_ours = "mawl" in trace.dialects
    unsampled = is_ours and any(root.attributes.get(sc.UNSAMPLED) for root in tree.roots)
    missing_children = losses.missing_children(trace) if is_ours else {}
    lost = bool(missing_children or (trace.orphans and losses.lost_a_parent(trace, tree.roots)))
    return Run(
        id=first.trace_id,
        status="incomplete" if unsampled or lost else _status(tree.roots),
        lost_spans=lost,
        unsampled=unsampled,
        steps=in_time,
        delegations=found,
        span_count=len(spans),
        missing_parents=[span.span_id for span in trace.orphans],
        missing_children=missing_children,
        service=spans[steps[0].span_id].service if steps[0].span_id in spans else first.service,
        dialects=sorted(trace.dialects),
        start=min(first.start, in_time[0].start) or in_time[0].start,
        end=max(map(_END, trace.ordered)),
    )


def _is_activity(step: Step) -> bool:
    if step.kind == "mcp":  # a handshake or a listing alone is no run, but what the gate decided on is
        return step.ruling is not None and (not step.plumbing or step.outcome == "denied")
    return step.kind != "workflow"


class _Tree:
    def __init__(self, trace: Trace) -> None:
        self.roots: list[Step] = []
        self._trace = trace
        self._steps: list[Step] = []
        self._inferred: dict[Step | str, Step] = {}  # the latest within each step, or under each missing span

    def build(self) -> list[Step]:
        """Every step, each after its parent."""
        trace, read = self._trace, dialects.read
        merger = Merger(trace)
        several_scopes = len(set(map(_SCOPE, trace.ordered))) > 1
        owners: dict[str, Step | None] = {}  # for each span, the step that holds whatever is under it
        for span in trace.ordered:
            step = read(span, trace)
            parent = owners.get(span.parent_id)
            if step is None or (
                parent is not None and parent.kind == step.kind and merger.inside(step, parent)
            ):
                owners[span.span_id] = parent
            elif several_scopes and (original := merger.duplicate_of(step)):
                owners[span.span_id] = original
            else:
                if parent is None or parent.kind != "agent" or trace.callers:
                    parent = self._true_parent(step, span, parent)
                self._attach(step, parent)
                owners[span.span_id] = parent if span.span_id in trace.leaves else step
        merger.finish()
        return self._steps

    def _attach(self, step: Step, parent: Step | None) -> None:
        self._steps.append(step)
        if parent is None:
            self.roots.append(step)
            return
        step.parent = parent
        step.agent = agent = parent if parent.kind == "agent" else parent.agent
        parent.children.append(step)
        if agent is not None and agent.offered and step.offered is None and step.is_turn:
            step.offered = agent.offered

    def _true_parent(self, step: Step, span: Span, parent: Step | None) -> Step | None:
        """Nothing happens inside a model call, and some agents have no span."""
        if parent is not None and parent.kind == "model":  # its span stayed open while the tools ran
            if step.kind != "model":
                parent.end = max(parent.start, min(parent.end, step.start))
            parent = parent.parent
        if step.kind in ("agent", "workflow"):
            return parent
        if parent is None:
            return self._missing_agent(step, span)
        name = self._trace.callers.get(span.span_id)
        if name is None and parent.delegation and step.kind != "mcp" and not mawl.wrote(step):
            name = parent.delegation.target or None
        if name is None or parent.kind == "agent":
            return parent
        agent = self._inferred.get(parent)
        if name and (agent is None or agent.name != name):
            agent = self._infer(name, parent.span_id, step, parent)
        if agent is None:
            return parent
        agent.end = max(agent.end, step.end)
        return agent

    def _missing_agent(self, step: Step, span: Span) -> Step | None:
        """The agent of a call whose parent span is missing, if the call names it."""
        name = step.attributes.get(sc.AGENT_NAME)
        if not span.parent_id or span.parent_id in self._trace.spans or not isinstance(name, str) or not name:
            return None
        agent = self._inferred.get(span.parent_id)
        if agent is None:
            recent = self._steps[-1000:]
            alive = [s for s in recent if s.kind == "agent" and s.name == name and s.end >= step.end]
            agent = alive[0] if len(alive) == 1 else self._infer(name, span.parent_id, step, None)
            self._inferred[span.parent_id] = agent
        agent.end = max(agent.end, step.end)
        return agent

    def _infer(self, name: str, span_id: str, first: Step, parent: Step | None) -> Step:
        agent = inferred_agent(name, span_id, first)
        if parent is not None:
            if earlier := self._inferred.get(parent):  # it handed over, so the ending was not its own
                earlier.outcome, earlier.error = "ok", None
            agent.outcome, agent.error = parent.outcome, parent.error
            self._inferred[parent] = agent
        self._attach(agent, parent)
        return agent


def _without_reentered(steps: list[Step]) -> list[Step]:
    """A tool that waited for a person is entered again on resuming. That is one call."""
    waiting: dict[tuple[str, str | None], Step] = {}
    dropped = set()
    for step in steps:
        if step.kind != "tool":
            continue
        call = (step.name, step.call_id or step.input_key)
        if earlier := waiting.pop(call, None):
            if earlier.children or earlier.delegation or earlier.parent is None:
                earlier.plumbing = True
            else:
                earlier.parent.children.remove(earlier)
                dropped.add(earlier)
                step.other_spans += (earlier.span_id, *earlier.other_spans)
        if step.outcome == "interrupted" and not step.attributes.get(sc.HANDED_OVER):
            waiting[call] = step
    return [step for step in steps if step not in dropped]


def _status(roots: list[Step]) -> Status:
    """A run ends as its last outermost step did."""
    last = roots[0]
    if len(roots) > 1:
        leading = [step for step in roots if step.kind in ("agent", "workflow")]
        last = max(leading or [step for step in roots if _is_activity(step)] or roots, key=_END)
    while last.kind == "workflow" and last.outcome == "ok":  # a wrapper may not record what passed through it
        inner = [step for step in last.children if step.kind in ("agent", "workflow")]
        if not inner or (mawl.wrote(last) and not last.plumbing):
            break
        last = max(inner, key=_END)
    if last.delegation and last.delegation.refused and last.parent:  # its caller went on, and ended before it
        return "completed"
    return _STATUS.get(last.outcome, "incomplete")
