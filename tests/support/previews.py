"""Holds a preview against the gate."""

from contextlib import suppress
from pathlib import Path
from tempfile import mkdtemp

import mawl
from mawl.evaluation.simulator import PolicySimulator
from mawl.traces import Reader


def decided_alike(app, **keys):
    """Each tool call's caller and rule under an audited policy, which a preview must tell from any run."""
    policy = mawl.Policy.model_validate({"version": 1, "mode": "audit", **keys})
    plain, audited = (_record(app, given) for given in (None, policy))
    calls = [step for step in audited.steps if step.kind == "tool" and not step.delegation]
    live = [(step.agent and step.agent.name, step.name, step.ruling.rule) for step in calls]
    for run in plain, audited:
        cases = [case for case in PolicySimulator(policy).cases(run) if not case.step.delegation]
        previewed = [
            (c.request.actor.name, c.step.name, c.doubt or c.decision.rule)
            for c in cases
            if c.step.kind == "tool"
        ]
        assert previewed == [(agent or "app", *rest) for agent, *rest in live], (previewed, live)
    return [f"{agent} {tool} {rule}" for agent, tool, rule in live]


def _record(app, policy):
    path = Path(mkdtemp(dir="."), "run.jsonl")
    with mawl.instrument(policy, path, capture="content"):
        app()
    (run,) = Reader(path)
    return run


def check_nodes_are_one_agent(app, traced, ran):
    """For a graph whose nodes `plan` and then `run_it` each call `send_refund` with the same arguments."""
    lead = {"lead": {"nodes": ["plan", "run_*"], "tools": ["send_refund"]}}
    decided = decided_alike(app, agents=lead, limits={"repeats": 1})
    assert decided == ["lead send_refund grant", "lead send_refund limit.repeats"], decided
    ran.clear()
    traced(agents={"lead": lead["lead"] | {"budget": {"tool_calls": 1}}})
    with suppress(mawl.PolicyDenied):
        app()
    (run,) = traced.runs()
    found = len(ran), traced.denials, run.agents, run.delegations
    assert found == (1, ["budget.tool_calls"], ["lead"], []), found
