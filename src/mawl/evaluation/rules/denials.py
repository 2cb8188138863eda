"""Which rule reports a denial. Each denial is reported once, under the rule that describes it best."""

from __future__ import annotations

from mawl.decisions import Check
from mawl.evaluation.evidence import Denial, Evidence, Fault, caller_of, subject_of
from mawl.evaluation.words import times

# The rule that reports each of the engine's checks, and why that check refuses.
_CHECKS: dict[str | None, tuple[str, str]] = {
    Check.CEILING: ("permission-escalation", "an agent above it does not pass that tool on"),
    Check.SECRET: ("permission-escalation", "it asked for a secret that it is not granted"),
    Check.CONTEXT: ("context-leak", "it would pass on protected data"),
    Check.TOOL_CALLS: ("budget", "the budget of tool calls was spent"),
    Check.MODEL_CALLS: ("budget", "the budget of model calls was spent"),
    Check.TOKENS: ("budget", "the budget of tokens was spent, or could not be counted"),
    Check.COST: ("budget", "the budget of money was spent, or could not be counted"),
    Check.SECONDS: ("budget", "the budget of time was spent"),
    Check.DEPTH: ("delegation-depth", "the chain was at its depth limit"),
    Check.LOOP: ("delegation-loop", "that agent was already waiting in the chain"),
    Check.RETRIES: ("retry-storm", "it had failed too often"),
    Check.NO_GRANT: ("tool-policy", "nothing grants it"),
    Check.SERVER: ("tool-policy", "the agent may not use that MCP server"),
    Check.AFTER: ("tool-policy", "a tool that must come first had not succeeded"),
    Check.REPEATS: ("tool-policy", "the same call had been made too often"),
}
_OTHERWISE = ("tool-policy", "")
_NOT_AUTHORITY = ("limit.", "manifest.", Check.ENGINE_ERROR)


def reported_by(denial: Denial) -> str:
    return _CHECKS.get(denial.rule, _OTHERWISE)[0]


def is_about_authority(denial: Denial) -> bool:
    """Whether the call itself was not permitted, as against too late, too many or too slow."""
    return reported_by(denial) == "tool-policy" and not (denial.rule or "").startswith(_NOT_AUTHORITY)


def denied(evidence: Evidence, rule: str) -> list[Fault]:
    """The denials that `rule` reports, with equal ones as one fault."""
    if not evidence.denials:
        return []
    groups: dict[tuple[str, str, str | None, str], list[Denial]] = {}
    for denial in evidence.denials:
        if reported_by(denial) == rule:
            key = caller_of(denial.step), subject_of(denial.step), denial.rule, denial.verb
            groups.setdefault(key, []).append(denial)
    faults = []
    for (agent, subject, check, verb), group in groups.items():
        steps = [denial.step for denial in group]
        ruling = steps[0].ruling
        why = _CHECKS.get(check, _OTHERWISE)[1] or (ruling.reason if ruling and ruling.rule == check else "")
        message = f"{agent}'s {subject} {verb}"
        message += f" {times(len(steps))}" if len(steps) > 1 else ""
        message += f" ({check})" if check else ""
        message += f": {why.rstrip('.')}." if why else "."
        faults.append(Fault(message, steps, agent, len(steps)))
    return faults
