"""Fits advice to a run, so that it never names a remedy that the run already used."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from itertools import compress
from typing import TYPE_CHECKING

from mawl import semconv
from mawl.decisions import Check

if TYPE_CHECKING:
    from mawl.evaluation.evidence import Evidence, Rule
    from mawl.policy.schema import Policy
    from mawl.traces.model import Run

# For a rule: what a policy can do about it, the check that then refuses, and whether it is set.
_SETTINGS: dict[str, tuple[str, str | None, Callable[[Policy], object]]] = {
    "retry-storm": (
        "Set `limits.retries` to stop it.",
        Check.RETRIES,
        lambda p: p.limits.retries is not None,
    ),
    "repeated-tool-call": (
        "Set `limits.repeats` to stop it.",
        Check.REPEATS,
        lambda p: p.limits.repeats is not None,
    ),
    "unrecovered-error": (
        "Hold later steps back with `after`.",
        Check.AFTER,
        lambda p: any(tool.after for tool in p.tools.values()),
    ),
    "prompt-injection": (
        "Deny side effects when `context.tainted` is true.",
        None,
        lambda p: any("context.tainted" in rule.when for rule in p.rules),
    ),
}
_SETTINGS["repeated-side-effect"] = _SETTINGS["repeated-tool-call"]
_SETTINGS["ungrounded-write"] = (
    "Require that with `after` on the tool.",
    *_SETTINGS["unrecovered-error"][1:],
)


def advice_for(rule: Rule, evidence: Evidence) -> str:
    """A rule's advice, with the policy setting that would help unless the run shows that it is set."""
    if rule.id not in _SETTINGS:
        return rule.advice
    setting, check, is_set = _SETTINGS[rule.id]
    policy = evidence.manifests.policy
    refused = check is not None and any(denial.rule == check for denial in evidence.denials)
    return rule.advice if refused or (policy and is_set(policy)) else f"{rule.advice} {setting}"


def _has_content(run: Run) -> bool:
    return any(step.input is not None or semconv.CAPTURE in step.attributes for step in run.steps)


def remedy(evidence: Evidence, *, content: bool = False, policy: bool = False) -> str:
    """What is left to try for more evidence, to follow a sentence. `content` or a `policy` may help too."""
    return _remedy(
        not evidence.recorded_by_mawl,
        content and not _has_content(evidence.run),
        policy and evidence.previewed is None,
    )


@cache
def _remedy(*left: bool) -> str:
    said = ", or ".join(compress(("use `mawl run`", "capture content", "give `--policy`"), left))
    return f" {said[0].upper()}{said[1:]}." if said else ""
