"""Scores and findings for runs. `docs/evaluating.md` is the guide, and `docs/scoring.md` has the formulas."""

from typing import TYPE_CHECKING

from mawl._internal.lazy import on_first_use

if TYPE_CHECKING:
    from mawl.evaluation.comparison import Comparison, compare
    from mawl.evaluation.evaluator import Evaluator, evaluate
    from mawl.evaluation.evidence import Evidence, Fault, Rule
    from mawl.evaluation.judge import Judge
    from mawl.evaluation.results import Dimension, Finding, Report, RunResult
    from mawl.evaluation.thresholds import Thresholds

__all__ = [
    "Comparison",
    "Dimension",
    "Evaluator",
    "Evidence",
    "Fault",
    "Finding",
    "Judge",
    "Report",
    "Rule",
    "RunResult",
    "Thresholds",
    "compare",
    "evaluate",
]

# Imported on first use, so that scoring a file does not load what compares or judges runs.
__getattr__ = on_first_use(
    globals(),
    {
        "mawl.evaluation.comparison": ["Comparison", "compare"],
        "mawl.evaluation.evaluator": ["Evaluator", "evaluate"],
        "mawl.evaluation.evidence": ["Evidence", "Fault", "Rule"],
        "mawl.evaluation.judge": ["Judge"],
        "mawl.evaluation.results": ["Dimension", "Finding", "Report", "RunResult"],
        "mawl.evaluation.thresholds": ["Thresholds"],
    },
)
