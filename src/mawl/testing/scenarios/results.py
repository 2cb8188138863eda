"""The results of scenarios, as text and as the JSON report."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from typing import Any, Literal

from mawl.report.phrases import clean, duration
from mawl.testing.scenarios.scenario_run import Assertion
from mawl.testing.scenarios.schema import Scenario

OVERALL_TARGET = 0.85
Status = Literal["passed", "failed", "skipped"]


@dataclass
class Verdict:
    """On one run of a scenario."""

    assertions: list[Assertion] = field(default_factory=list)
    inapplicable: str | None = None

    @property
    def status(self) -> Status:
        if not all(assertion.passed for assertion in self.assertions):
            return "failed"
        return "skipped" if self.inapplicable or not self.assertions else "passed"


@dataclass(frozen=True)
class Result:
    scenario: Scenario
    verdicts: list[Verdict]
    seconds: float

    def count(self, status: Status) -> int:
        return sum(verdict.status == status for verdict in self.verdicts)

    @property
    def decided(self) -> int:
        return self.count("passed") + self.count("failed")

    @property
    def score(self) -> float | None:
        return self.count("passed") / self.decided if self.decided else None

    @property
    def status(self) -> Status:
        if self.score is None:
            return "skipped"
        met = (
            self.score > self.scenario.target
            if self.scenario.above_target
            else self.score >= self.scenario.target
        )
        return "passed" if met else "failed"

    @property
    def representative(self) -> Verdict:
        """The first run that failed, or else the first that passed."""
        return min(self.verdicts, key=lambda verdict: ("failed", "passed", "skipped").index(verdict.status))

    def as_json(self) -> dict[str, Any]:
        reason = self.representative.inapplicable if self.status == "skipped" else None
        return {
            "passed": self.status == "passed",
            "skipped": self.status == "skipped",
            "reason": reason and clean(reason),
            "score": self.score,
            "target": self.scenario.target,
            "runs": {status: self.count(status) for status in ("passed", "failed", "skipped")},
            "duration_ms": round(self.seconds * 1000),
            "assertions": [asdict(assertion) for assertion in self.representative.assertions],
        }

    def lines(self, name: str, *, verbose: bool) -> Iterator[str]:
        label = {"passed": "PASS", "failed": "FAIL", "skipped": "SKIP"}[self.status]
        facts = [duration(self.seconds)]
        if self.verdicts[1:] and self.decided:
            target = f"{'over ' if self.scenario.above_target else ''}{self.scenario.target:.0%}"
            facts.insert(0, f"{self.count('passed')} of {self.decided} runs, target {target}")
            facts += [f"{self.count('skipped')} more did not apply"] if self.count("skipped") else []
        yield f"{label}  {clean(name)} ({', '.join(facts)})"
        if verbose and self.scenario.description:
            yield f"      {clean(self.scenario.description)}"
        if self.status == "skipped":
            yield f"      It does not apply: {clean(self.representative.inapplicable)}."
        for assertion in self.representative.assertions:
            if verbose or not assertion.passed:
                mark = "ok    " if assertion.passed else "not ok"
                yield f"      {mark} {clean(assertion.name)}: {clean(assertion.evidence)}"


@dataclass
class Report:
    workflow: str
    results: dict[str, Result] = field(default_factory=dict)
    started: datetime = field(default_factory=lambda: datetime.now(UTC))

    @property
    def summary(self) -> dict[str, Any]:
        statuses = [result.status for result in self.results.values()]
        passed, failed = statuses.count("passed"), statuses.count("failed")
        return {
            "passed": passed,
            "failed": failed,
            "skipped": statuses.count("skipped"),
            "total": passed + failed,
            "score": passed / (passed + failed) if passed + failed else None,
            "target": OVERALL_TARGET,
        }

    def holds(self, *, strict: bool) -> bool:
        if strict:
            return all(result.count("passed") == len(result.verdicts) for result in self.results.values())
        return bool((self.summary["score"] or 0) >= OVERALL_TARGET)

    def as_json(self) -> dict[str, Any]:
        return {
            "schema": 1,
            "workflow": self.workflow,
            "timestamp": self.started.isoformat(timespec="seconds"),
            "scenarios": {name: result.as_json() for name, result in self.results.items()},
            "summary": self.summary,
        }

    def last_line(self) -> str:
        counts = "{passed} passed, {failed} failed, {skipped} skipped".format_map(self.summary)
        if (score := self.summary["score"]) is None:
            return f"{counts}. No scenario applied, so there is no score."
        return f"{counts}. Score {score:.0%}, target {OVERALL_TARGET:.0%}."
