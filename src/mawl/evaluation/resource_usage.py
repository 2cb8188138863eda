"""Totals a run's time, tokens and cost by agent, and finds its critical path."""

from __future__ import annotations

from operator import attrgetter
from typing import TYPE_CHECKING

from mawl.evaluation.evidence import APP
from mawl.evaluation.results import AgentUsage, Usage

if TYPE_CHECKING:
    from mawl.evaluation.evidence import Evidence
    from mawl.evaluation.manifests import Manifests
    from mawl.traces.model import Run, Step

_END = attrgetter("end")


def tokens_of(call: Step) -> int:
    usage = call.usage
    return 0 if usage is None else (usage.input_tokens or 0) + (usage.output_tokens or 0)


def critical_path(run: Run) -> list[Step]:
    """The calls that the run waited for, in order: were any of them quicker, the run would be too."""
    path = []
    pending = _waited_for([step for step in run.steps if step.parent is None])
    while pending:
        step = pending.pop()
        if step.children:
            pending += _waited_for(step.children)
        elif step.kind != "agent" and step.kind != "workflow":
            path.append(step)
    return path


def _waited_for(siblings: list[Step]) -> list[Step]:
    """The sibling that ended last, the one that ended last before that one began, and so on back."""
    by_end = sorted(siblings, key=_END)
    chain = [later := by_end.pop()] if by_end else []
    for step in reversed(by_end):
        # A hand-off's target may start a moment before its source's span has closed.
        if step.end <= later.start or (later.delegation is not None and later.delegation.caller is step):
            chain.append(later := step)
    return chain


def usage_by_agent(evidence: Evidence, path: list[Step]) -> tuple[Usage, dict[str, AgentUsage]]:
    """The run's totals, and each agent's part in them."""
    by_name: dict[str, list[Step]] = {}
    for agent, calls in evidence.calls.items():
        by_name.setdefault(APP if agent is None else agent.name, []).extend(calls)
    critical = set(path)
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
        if call.delegation is not None:
            continue
        if not call.children:
            busy += call.end - call.start
            waited += call.end - call.start if call in critical else 0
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
