"""What a policy would have decided in runs that are already recorded."""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from mawl import semconv
from mawl.decisions import STOPPED, Check, Decision
from mawl.evaluation.simulator import Case, PolicySimulator, is_too_deep
from mawl.policy.schema import Policy
from mawl.policy.uncertain import off_this_disk
from mawl.traces.model import Ruling, Run, Step

_compiled = threading.local()  # the evaluator asks about one policy for thousands of runs


@dataclass(frozen=True, slots=True)
class Change:
    """A call that would get another verdict, or (with `after` None) one that cannot be decided."""

    run: str
    span_id: str
    agent: str
    kind: str
    name: str
    before: str
    after: str | None
    rule: str | None
    reason: str | None


@dataclass(slots=True)
class Preview:
    runs: int = 0
    verdicts: Counter[str] = field(default_factory=Counter)
    changes: list[Change] = field(default_factory=list)
    undecided: list[Change] = field(default_factory=list)
    uncaptured_runs: int = 0  # with an undecided call, and not recorded whole by `mawl run --record`


def rule_on(run: Run, policy: Policy) -> dict[Step, Decision | None]:
    """The decision on each step that the gate would put to the policy; None where the trace lacks too much.

    A delegation is decided once, on its tool call if the target was known by then, else on its agent.
    """
    if is_too_deep(run):
        return dict.fromkeys(step for step in run.steps if step.kind in ("tool", "model"))
    simulator: PolicySimulator | None = getattr(_compiled, "simulator", None)
    if simulator is None or simulator.engine.policy is not policy:
        simulator = _compiled.simulator = PolicySimulator(policy)
    simulator.forget()
    return {step: None if case.doubt else case.decision for step, case in _final(simulator, run).items()}


def preview(policy: Policy, runs: Iterable[Run]) -> Preview:
    """Compare with what was decided when the runs were recorded. Turns of a conversation add up."""
    simulator, found = PolicySimulator(policy), Preview()
    for run in runs:
        found.runs += 1
        cases = _final(simulator, run)
        if any(case.doubt for case in cases.values()):
            found.uncaptured_runs += all(
                step.attributes.get(semconv.CAPTURE) != "replay" for step in run.steps
            )
        for step, case in cases.items():
            before, decision, request = _recorded_verdict(step, cases), case.decision, case.request
            call = run.id, step.span_id, request.actor.name, request.kind, request.name, before
            found.verdicts["undecided" if case.doubt else decision.verdict] += 1
            if case.doubt:
                found.undecided.append(Change(*call, None, None, case.doubt))
            elif decision.verdict != before:
                found.changes.append(Change(*call, decision.verdict, decision.rule, decision.reason))
    return found


def _final(simulator: PolicySimulator, run: Run) -> dict[Step, Case]:
    final: dict[Step, Case] = {}
    with off_this_disk():
        cases = simulator.cases(run)
    for case in cases:
        earlier = final.get(case.step)
        # Allowing a late hand-off does not settle a doubt about the tool call that made it.
        if not (earlier and earlier.doubt and case.decision.verdict == "allow"):
            final[case.step] = case
    return final


def _recorded_verdict(step: Step, cases: dict[Step, Case]) -> str:
    """Marking a tool moves its delegation's decision from the agent's span to the tool's."""
    child = step.delegation.child if step.delegation and step.kind == "tool" else None
    rulings: list[Ruling | None] = [step.ruling, child.ruling if child and child not in cases else None]
    return next((one for ruling in rulings if ruling and (one := _by_policy(ruling)) != "allow"), "allow")


def _by_policy(ruling: Ruling) -> str:
    """A stop, or a store that was out of reach, says nothing of the policy of the time."""
    if ruling.rule == Check.STATE or (ruling.rule == STOPPED and ruling.policy is None and ruling.enforced):
        return "approve" if ruling.approval else "allow"
    return ruling.verdict
