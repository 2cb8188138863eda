"""Scores and findings for runs. `docs/evaluating.md` is the guide, and `docs/scoring.md` has the formulas."""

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
