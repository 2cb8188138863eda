"""Groups the faults of many runs into recurring problems."""

from __future__ import annotations

from collections.abc import Iterable

from msgspec import Struct

from mawl.evaluation.results import SEVERITIES, Finding, RunResult, Severity

EXAMPLES = 5


class Problem(Struct):
    """One rule's findings about one agent and subject. The message is from the newest run that has it."""

    rule: str
    agent: str | None
    subject: str | None  # the tool, delegate or model
    severity: Severity
    message: str
    advice: str
    runs: int = 0
    count: int = 0  # how often it happened, over all those runs
    examples: list[str] = []  # ids of the newest of them, newest first
    first_unix_nano: int = 0
    last_unix_nano: int = 0


def faults_of(result: RunResult) -> list[Finding]:
    """A run's findings, and the failure that ended it, if one did."""
    return [*result.findings, result.failure] if result.failure else result.findings


def problems_in(results: Iterable[RunResult]) -> list[Problem]:
    """The problems of these runs, most runs first. No result is kept, so there may be any number."""
    return group((result.id, result.start_unix_nano, faults_of(result)) for result in results)


def group(runs: Iterable[tuple[str, int, Iterable[Finding]]]) -> list[Problem]:
    """As `problems_in`, for a caller that has kept only each run's id, start and `faults_of`."""
    groups: dict[tuple[str, str | None, str | None], tuple[Problem, list[tuple[int, str]]]] = {}
    for run_id, start, findings in runs:
        counted = set()
        for finding in findings:
            key = finding.rule, finding.agent, finding.subject
            if key not in groups:
                groups[key] = Problem(*key, finding.severity, "", finding.advice, first_unix_nano=start), []
            problem, newest = groups[key]
            problem.count += finding.count
            if key in counted:
                continue
            counted.add(key)
            problem.runs += 1
            problem.first_unix_nano = min(problem.first_unix_nano, start)
            newest[:] = sorted([*newest, (start, run_id)], reverse=True)[:EXAMPLES]
            if newest[0] == (start, run_id):
                problem.message, problem.last_unix_nano = finding.message, start
    for problem, newest in groups.values():
        problem.examples = [run_id for _, run_id in newest]
    return sorted((problem for problem, _ in groups.values()), key=_rank)


def _rank(problem: Problem) -> tuple[int, int, str, str, str]:
    severity = SEVERITIES.index(problem.severity)
    return -problem.runs, -severity, problem.rule, problem.agent or "", problem.subject or ""
