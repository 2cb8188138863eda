"""Where a run's time, tokens and money went."""

from __future__ import annotations

from operator import attrgetter
from typing import TYPE_CHECKING

from mawl.evaluation.evidence import APP
from mawl.evaluation.results import AgentUsage, Usage

if TYPE_CHECKING:
    from mawl.evaluation.evidence import Evidence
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
    chain: list[Step] = []
    for step in sorted(siblings, key=_END)[::-1]:
        # A hand-off's target may start a moment before its source's span has closed.
        if not chain or step.end <= chain[-1].start or _hands_off(step, chain[-1]):
            chain.append(step)
    return chain


def _hands_off(source: Step, target: Step) -> bool:
    return target.delegation is not None and target.delegation.caller is source


def usage_by_agent(evidence: Evidence, path: list[Step]) -> tuple[Usage, dict[str, AgentUsage]]:
    """The run's totals, and each agent's part in them."""
    shares: dict[str, AgentUsage] = {}
    unpriced = set()
    critical = set(path)
    for agent, calls in evidence.calls.items():
        name = APP if agent is None else agent.name
        share = shares.get(name) or shares.setdefault(name, AgentUsage())
        busy = waited = 0
        for call in calls:
            if call.delegation is not None:
                continue
            if not call.children:
                busy += call.end - call.start
                waited += call.end - call.start if call in critical else 0
            if call.kind == "tool":
                share.tool_calls += not call.plumbing
            elif not _add_model_call(share, call, evidence):
                unpriced.add(name)
        share.seconds = round(share.seconds + busy / 1e9, 6)
        share.critical_seconds = round(share.critical_seconds + waited / 1e9, 6)
    # A sum that lacks some calls would read as the whole bill.
    for name in unpriced:
        shares[name].cost_usd = None
    return _total(shares, priced=not unpriced), shares


def _add_model_call(share: AgentUsage, call: Step, evidence: Evidence) -> bool:
    """False if the call was paid for and its cost is unknown."""
    share.model_calls += 1
    usage = call.usage
    if usage is None:
        return call.outcome != "ok"
    if usage.input_tokens is not None:
        share.input_tokens = (share.input_tokens or 0) + usage.input_tokens
    if usage.output_tokens is not None:
        share.output_tokens = (share.output_tokens or 0) + usage.output_tokens
    cost = evidence.manifests.cost(call)
    if cost is not None:
        share.cost_usd = round((share.cost_usd or 0.0) + cost, 10)
    return cost is not None


def _total(shares: dict[str, AgentUsage], priced: bool) -> Usage:
    total = Usage()
    for share in shares.values():
        total.model_calls += share.model_calls
        if share.input_tokens is not None:
            total.input_tokens = (total.input_tokens or 0) + share.input_tokens
        if share.output_tokens is not None:
            total.output_tokens = (total.output_tokens or 0) + share.output_tokens
        if priced and share.cost_usd is not None:
            total.cost_usd = round((total.cost_usd or 0.0) + share.cost_usd, 10)
    return total
