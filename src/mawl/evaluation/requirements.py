"""The score and severity requirements that make `mawl evaluate` fail a build."""

from __future__ import annotations

from typing import TYPE_CHECKING

from mawl.errors import MawlError
from mawl.evaluation.results import SEVERITIES, RunResult, Summary
from mawl.evaluation.words import listed

if TYPE_CHECKING:
    from mawl.traces.model import Run


class Requirements:
    def __init__(self, fail_under: float | None = None, fail_on: str | None = None) -> None:
        if fail_under is not None and not 0 <= fail_under <= 100:
            raise MawlError("--fail-under takes a number from 0 to 100")
        self._floor = fail_under
        self._failing = SEVERITIES[SEVERITIES.index(fail_on) :] if fail_on else ()
        self.stated = fail_under is not None or fail_on is not None
        self._failures = 0
        self._first = ""

    def unmet(self, result: RunResult) -> list[str]:
        """Each way in which a run falls short, as the rest of a sentence about it."""
        reasons = [f"is incomplete ({result.missing})"] if result.missing else []
        if self._floor is not None and result.score is None:
            reasons.append(f"has no score, and needs {self._floor:g}")
        elif self._floor is not None and result.score is not None and result.score < self._floor:
            reasons.append(f"scores {result.score:g}, under {self._floor:g}")
        if self._failing and (rules := {f.rule for f in result.findings if f.severity in self._failing}):
            reasons.append(f"has {listed(rules)}")
        return reasons

    def check(self, run: Run, result: RunResult) -> None:
        if self.stated and (reasons := self.unmet(result)):
            self._failures += 1
            self._first = self._first or f"run {result.id[:12]} {' and '.join(reasons)}"

    def verdict(self, summary: Summary) -> str | None:
        """Why the runs checked so far fail, or the input that they came from does."""
        if self._failures > 1:
            return f"{self._failures:,} runs fail; the first, {self._first}"
        if self.stated and summary.problems and not self._first:
            return f"the input is not whole, so it cannot pass: {summary.problems[0]}"
        return self._first or None
