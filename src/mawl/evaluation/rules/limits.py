"""Rules about budgets and depth."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import TYPE_CHECKING

import msgspec

from mawl import semconv
from mawl.evaluation.evidence import Evidence, Fault
from mawl.evaluation.resource_usage import tokens_of
from mawl.evaluation.rules.denials import denied
from mawl.evaluation.thresholds import DEFAULT_DEPTH

if TYPE_CHECKING:
    from mawl.traces.model import Step

_UNITS = {
    "tool_calls": "tool calls",
    "model_calls": "model calls",
    "tokens": "tokens",
    "cost_usd": "US dollars",
    "seconds": "seconds",
}


def delegation_depth(evidence: Evidence) -> list[Fault]:
    faults = denied(evidence, "delegation-depth")
    if faults or not evidence.depth:
        return faults
    limit = depth_limit(evidence)
    beyond = [link for link in evidence.run.delegations if link.depth > limit and not link.refused]
    if not beyond:
        return []
    deepest = max(beyond, key=lambda link: link.depth)
    steps = [step for link in beyond if (step := link.child or link.via)]
    message = f"{deepest.target} ran {deepest.depth:,} delegations deep; the limit is {limit}."
    return [Fault(message, steps, beyond[0].source, len(beyond))]


def depth_limit(evidence: Evidence) -> int:
    recorded = evidence.agents[0].attributes.get(semconv.POLICY_DEPTH_LIMIT) if evidence.agents else None
    for stated in (evidence.thresholds.depth, evidence.manifests.depth, recorded):
        if isinstance(stated, int):
            return stated
    return DEFAULT_DEPTH


def budget(evidence: Evidence) -> Iterator[Fault]:
    """Refusals, and the overshoots that no call came after to be refused."""
    yield from denied(evidence, "budget")
    if not evidence.manifests.has_budgets and not evidence.ruled:
        return
    budgets = {agent: stated for agent in evidence.agents if (stated := _budget_of(agent, evidence))}
    if not budgets:
        return
    reported = {denial.rule for denial in evidence.denials}
    spending = _spending(evidence)
    for agent, stated in budgets.items():
        for kind, unit in _UNITS.items():
            spent = _seconds(agent) - spending[agent]["held"] if kind == "seconds" else spending[agent][kind]
            if kind in stated and spent > stated[kind] and f"budget.{kind}" not in reported:
                reported.add(f"budget.{kind}")  # the agents below share this budget
                message = (
                    f"{agent.name} and its delegates spent {_amount(spent)} {unit} "
                    f"of a budget of {_amount(stated[kind])}."
                )
                yield Fault(message, [agent], agent.name)


def _seconds(step: Step) -> float:
    return (step.end - step.start) / 1e9


def _amount(value: float) -> str:
    return f"{value:,.4f}".rstrip("0").rstrip(".")


def _budget_of(agent: Step, evidence: Evidence) -> dict[str, float]:
    if evidence.manifests.has_budgets and (stated := evidence.manifests.budget(agent)):
        return stated
    recorded = agent.attributes.get(semconv.BUDGET_LEFT)
    if not isinstance(recorded, str):
        return {}
    try:
        return msgspec.json.decode(recorded, type=dict[str, float])
    except msgspec.DecodeError:
        return {}


def _spending(evidence: Evidence) -> dict[Step, dict[str, float]]:
    """What each agent run spent, with everything below it."""
    spending: dict[Step, dict[str, float]] = {agent: defaultdict(float) for agent in evidence.agents}
    for tool in evidence.tools:
        if tool.agent in spending:
            spending[tool.agent]["tool_calls"] += 1
    for step in evidence.run.steps:
        # Waiting for an approver is not charged, and a span does not show how much of it was the wait.
        if step.ruling and step.ruling.approval and step.agent in spending:
            spending[step.agent]["held"] += _seconds(step)
    for call in evidence.models:
        if call.agent in spending:
            spent = spending[call.agent]
            spent["model_calls"] += 1
            spent["tokens"] += tokens_of(call)
            spent["cost_usd"] += evidence.manifests.cost(call) or 0.0
    for agent in reversed(evidence.agents):
        if agent.delegation is not None and agent.delegation.caller in spending:
            for kind, amount in spending[agent].items():
                spending[agent.delegation.caller][kind] += amount
    return spending
