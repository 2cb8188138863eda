"""Totals a run's time, tokens and cost by agent, and finds its critical path."""

from __future__ import annotations

from bisect import bisect_left, insort
from operator import attrgetter
from typing import TYPE_CHECKING

from mawl.evaluation.evidence import APP
from mawl.evaluation.results import AgentUsage, Usage

if TYPE_CHECKING:
    from mawl.evaluation.evidence import Evidence
    from mawl.evaluation.manifests import Manifests
    from mawl.traces.model import Run, Step

_START, _END = attrgetter("start"), attrgetter("end")
_HOLDERS = ("agent", "workflow")


def tokens_of(call: Step) -> int:
    usage = call.usage
    return 0 if usage is None else (usage.input_tokens or 0) + (usage.output_tokens or 0)


def critical_path(run: Run) -> list[Step]:
    """The calls that the run waited for, in order: were any of them quicker, the run would be too."""
    path = []
    pending = _waited_for([step for step in run.steps if step.parent is None])
    while pending:
        step = pending.pop()
        if step.kind not in _HOLDERS and not (step.children and step.delegation):
            path.append(step)
        if step.children:
            pending += _waited_for(step.children)
    return path


def _waited_for(siblings: list[Step]) -> list[Step]:
    """The sibling that ended last, the one that ended last before that one began, and so on back."""
    by_end = sorted(siblings, key=_END)
    chain: list[Step] = []
    later = None
    while by_end:
        step = by_end.pop()
        # A hand-off's target may start a moment before its source's span has closed.
        if later is not None and step.end > later.start and not _was_started_by(later, step):
            if step.kind == "agent" and later.kind == "workflow" and _is_idle(step, later):
                _merge_calls(step, by_end)
        elif step.kind == "agent" and by_end and by_end[-1].end > step.start and _is_idle(step, by_end[-1]):
            _merge_calls(step, by_end)
        else:
            chain.append(later := step)
    return chain


def _was_started_by(step: Step, agent: Step) -> bool:
    return step.delegation is not None and step.delegation.caller is agent


def _is_idle(agent: Step, sibling: Step) -> bool:
    """Whether an agent's span merely stayed open while control was elsewhere, as in a graph's subgraph."""
    if sibling.kind not in _HOLDERS or sibling.start <= agent.start:
        return False
    if not agent.children:
        return sibling.kind == "workflow" or _was_started_by(sibling, agent)
    before = bisect_left(agent.children, sibling.end, key=_START)
    return before > 0 and agent.children[before - 1].end <= sibling.start


def _merge_calls(agent: Step, by_end: list[Step]) -> None:
    for call in agent.children:
        insort(by_end, call, key=_END)


def _own_time(call: Step) -> int:
    """How long it ran while nothing inside it did."""
    own, reached = 0, call.start
    for inner in call.children:
        own += max(0, min(inner.start, call.end) - reached)
        reached = max(reached, inner.end)
    return own + max(0, call.end - reached)


def usage_by_agent(evidence: Evidence, path: list[Step]) -> tuple[Usage, dict[str, AgentUsage]]:
    """The run's totals, and each agent's part in them."""
    by_name: dict[str, list[Step]] = {}
    for agent, calls in evidence.calls.items():
        by_name.setdefault(APP if agent is None else agent.name, []).extend(calls)
    critical = set(path)
    for step in path:  # and the tools that only delegate, which the path does not list
        while step.parent is not None and step.parent not in critical:
            critical.add(step := step.parent)
    total, shares, priced = Usage(), {}, True
    for name, calls in by_name.items():
        share, whole = _share(calls, critical, evidence.manifests)
        shares[name] = share
        priced = priced and whole
        total.model_calls += share.model_calls
        if share.input_tokens is not None:
            total.input_tokens = (total.input_tokens or 0) + share.input_tokens
        if share.output_tokens is not None:
            total.output_tokens = (total.output_tokens or 0) + share.output_tokens
    if priced and (costs := [share.cost_usd for share in shares.values() if share.cost_usd is not None]):
        total.cost_usd = round(sum(costs), 10)
    return total, shares


def _share(calls: list[Step], critical: set[Step], manifests: Manifests) -> tuple[AgentUsage, bool]:
    """Also whether every paid call has a cost. A sum that lacked some would read as the whole bill."""
    models = tools = busy = waited = 0
    given: int | None = None
    made: int | None = None
    cost: float | None = None
    priced = True
    for call in calls:
        if call.children or call.delegation is None:
            own = _own_time(call) if call.children else call.end - call.start
            busy += own
            waited += own if call in critical else 0
        if call.delegation is not None:
            continue
        if call.kind != "model":
            tools += call.kind == "tool" and not call.plumbing
            continue
        models += 1
        if (usage := call.usage) is not None:
            given = given if usage.input_tokens is None else (given or 0) + usage.input_tokens
            made = made if usage.output_tokens is None else (made or 0) + usage.output_tokens
        if priced and (price := manifests.cost(call)) is not None:
            cost = (cost or 0.0) + price
        elif call.outcome == "ok" or tokens_of(call):
            priced = False
    cost = round(cost, 10) if priced and cost is not None else None
    return AgentUsage(models, tools, given, made, cost, busy / 1e9, waited / 1e9), priced
