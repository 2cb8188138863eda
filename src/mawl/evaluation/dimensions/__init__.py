"""The eight dimensions and the score that they make. `docs/scoring.md` has the formulas."""

from __future__ import annotations

from mawl.evaluation.dimensions import conduct, delegations
from mawl.evaluation.results import Dimension, Finding
from mawl.traces.model import Status

DIMENSIONS = {
    "agent_selection": delegations.agent_selection,
    "task_decomposition": delegations.task_decomposition,
    "context_quality": delegations.context_quality,
    "context_minimization": delegations.context_minimization,
    "permission_minimization": conduct.permission_minimization,
    "cost_efficiency": conduct.cost_efficiency,
    "recursion_health": conduct.recursion_health,
    "result_integration": conduct.result_integration,
}


def cap_of(status: Status, findings: list[Finding]) -> tuple[float, str | None]:
    """The most that a run may score, and why."""
    worst = findings[0].severity if findings else None
    if worst == "critical":
        return 40.0, "a critical finding"
    if status in ("failed", "blocked"):
        return 50.0, f"a {status} run"
    if worst == "error":
        return 70.0, "an error finding"
    return 100.0, None


def score_of(
    dimensions: dict[str, Dimension], status: Status, findings: list[Finding]
) -> tuple[float | None, int, str | None]:
    """The score, how many dimensions it rests on, and what capped it. `findings` come worst first."""
    scores = [dimension.score for dimension in dimensions.values() if dimension.score is not None]
    if not scores:
        return None, 0, None
    mean = round(sum(scores) / len(scores), 1)
    cap, reason = cap_of(status, findings)
    return min(mean, cap), len(scores), reason if cap < mean else None
