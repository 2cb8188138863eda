"""The table of rules. `docs/scoring.md` gives each one's formula, evidence and blind spots."""

from __future__ import annotations

import functools

from mawl.errors import MawlError
from mawl.evaluation.evidence import Rule, Signs
from mawl.evaluation.results import SEVERITIES
from mawl.evaluation.rules import authority, claims, failures, flow, limits, repetition

ENTRY_POINTS = "mawl.rules"

BUILT_IN = (
    Rule(
        "permission-escalation",
        "critical",
        authority.permission_escalation,
        "Find what led the agent to ask. If the need is real, widen the policy on purpose.",
    ),
    Rule(
        "context-leak",
        "critical",
        authority.context_leak,
        "Pass a reference or a summary instead, or grant the item in the receiving agent's `context`.",
    ),
    Rule(
        "repeated-side-effect",
        "error",
        repetition.repeated_side_effect,
        "Check whether the effect happened twice. Give the tool an idempotency key.",
    ),
    Rule(
        "tool-policy",
        "error",
        authority.tool_policy,
        "Stop offering or prompting for this call, or grant it if the agent should be able to make it.",
    ),
    Rule("budget", "error", limits.budget, "Look for repeated or failed work before you raise the budget."),
    Rule(
        "delegation-depth",
        "error",
        limits.delegation_depth,
        "Let an agent nearer the top call the specialist itself: each level loses context and adds cost.",
    ),
    Rule(
        "delegation-loop",
        "error",
        flow.delegation_loop,
        "Give one agent the job of finishing or giving up, and take away the edge that leads back.",
    ),
    Rule(
        "retry-storm",
        "error",
        failures.retry_storm,
        "Fix the cause or return an error that the model can act on.",
    ),
    Rule(
        "unrecovered-error",
        "warning",
        failures.unrecovered_error,
        "Have the agent retry, take another way or escalate.",
    ),
    Rule(
        "unsupported-claim",
        "warning",
        claims.unsupported_claim,
        "Check what the user was told. Have the agent report an action only from its call's result.",
    ),
    Rule(
        "repeated-tool-call",
        "warning",
        repetition.repeated_tool_call,
        "Check that the result reaches the model and answers it. Cache it.",
    ),
    Rule(
        "duplicate-task",
        "warning",
        repetition.duplicate_task,
        "Reuse the first result. If it fell short, say in the second task what should be different.",
    ),
    Rule("ignored-result", "warning", flow.ignored_result, "Pass the result on, or drop the delegation."),
    Rule(
        "ungrounded-write",
        "warning",
        authority.ungrounded_write,
        "Have the agent read what it is about to change.",
    ),
    Rule(
        "agent-capability",
        "warning",
        authority.agent_capability,
        "Send the task to an agent that has the capability, or declare it if this one does.",
    ),
    Rule(
        "prompt-injection",
        "warning",
        authority.prompt_injection,
        "Read that output and what the agent did next.",
    ),
    Rule(
        "ungated-call",
        "warning",
        authority.ungated_call,
        "Put @mawl.tool on the code that carries it out, so that grants, budgets and replay cover it.",
    ),
    Rule("serial-work", "info", flow.serial_work, "Run them concurrently."),
    Rule(
        "incomplete-trace",
        "info",
        flow.incomplete_trace,
        "Flush spans before the process exits, sample whole traces, and include every service's file.",
    ),
)

# Most runs give most rules nothing to look at. Each of these is tried only on a run with one of its `Signs`.
_NEEDS = {
    "permission-escalation": ("policy",),
    "context-leak": ("policy",),
    "tool-policy": ("policy",),
    "budget": ("policy",),
    "prompt-injection": ("policy",),
    "ungated-call": ("marked_models",),
    "repeated-side-effect": ("effects",),
    "ungrounded-write": ("effects",),
    "serial-work": ("effects", "delegating_tools"),
    "retry-storm": ("policy", "failures"),
    "unrecovered-error": ("failures",),
    "repeated-tool-call": ("equal_calls",),
    "duplicate-task": ("recurring_agents",),
    "delegation-loop": ("policy", "recurring_agents"),
    "incomplete-trace": ("missing_spans",),
}


def may_fire(rule: Rule, signs: Signs) -> bool:
    return rule.id not in _NEEDS or any(getattr(signs, sign) for sign in _NEEDS[rule.id])


# No finding, since the status already caps the score. It fills `RunResult.failure`, for `mawl problems`.
FAILED_RUN = Rule(
    "failed-run",
    "error",
    failures.failed_run,
    "Fix the cause, or catch the error and let the agent act on it.",
)


@functools.cache
def installed_rules() -> tuple[Rule, ...]:
    """The rules that other packages register. Looking costs more than scoring a run, so it is done once."""
    from importlib.metadata import entry_points

    rules = []
    for entry in sorted(entry_points(group=ENTRY_POINTS), key=lambda entry: entry.name):
        try:
            rule = entry.load()
        except Exception as error:
            raise MawlError(f"the rule {entry.name} ({entry.value}) does not load: {error!r}") from error
        if not isinstance(rule, Rule):
            raise MawlError(f"the rule {entry.name} ({entry.value}) is not a mawl.evaluation.Rule")
        rules.append(rule)
    return tuple(rules)


def validate(rules: list[Rule], ignored: frozenset[str]) -> None:
    seen = set()
    for rule in rules:
        if rule.id in seen:
            raise MawlError(f"two rules are called {rule.id}")
        if rule.severity not in SEVERITIES:
            raise MawlError(f"the rule {rule.id} needs one of these severities: {', '.join(SEVERITIES)}")
        seen.add(rule.id)
    for name in sorted(ignored - seen):
        import difflib

        near = difflib.get_close_matches(name, seen, n=1)
        raise MawlError(f"no rule is called {name!r}" + (f"; did you mean {near[0]}?" if near else ""))
