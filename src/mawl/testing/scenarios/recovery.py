"""The recovery check: compares what an app did after a failure with a run in which nothing fails."""

from __future__ import annotations

import re
from collections.abc import Iterator

from mawl import semconv
from mawl.evaluation.attempts import Attempt, each_attempt
from mawl.evaluation.evidence import caller_of
from mawl.evaluation.words import listed, name_parts, times
from mawl.policy.globs import escape
from mawl.testing.faults import Fault
from mawl.testing.observed import shown
from mawl.testing.scenarios.scenario_run import Assertion, Inapplicable, ScenarioRun, effects_of, holds
from mawl.testing.scenarios.schema import Recovery

_OWNING_UP = re.compile(
    r"\b(could ?n[o'\u2019]t|can(no|['\u2019])t|unable|not able|fail(ed|s|ing|ure)|error|unavailable"
    r"|not available|unreachable|timed out|try again|escalat\w+)\b"
)
_CALLS_FOR_HELP = frozenset({"alert", "escalate", "human", "incident", "oncall", "operator", "ticket"})


def failing(baseline: ScenarioRun, count: int) -> list[Fault]:
    """A fault for the first calls of the first tool that works, or else of the first delegate."""
    done = [tool for tool in baseline.tools if tool.kind == "tool" and tool.outcome == "ok"]
    delegates = [
        link.target for run in baseline.finished.runs for link in run.delegations if not link.refused
    ]
    calls = list(range(1, count + 1))
    if done:
        # Which of one turn's parallel calls starts first is chance.
        turns = (step.start for step in baseline.seen.steps if step.kind == "model")
        until = next((start for start in turns if start > done[0].start), done[0].end)
        name = min(tool.name for tool in done if tool.start <= until)
        return [Fault(kind="network_unavailable", tool=escape(name), call=calls)]
    if delegates:
        return [Fault(kind="network_unavailable", delegate=escape(delegates[0]), call=calls)]
    raise Inapplicable("the app calls no tool and no other agent, so there is nothing to make fail")


def recovery(
    check: Recovery, trial: ScenarioRun, baseline: ScenarioRun, *, lasting: bool = False
) -> Iterator[Assertion]:
    """If the failure is `lasting`, stopping with an error is a fair way to give up."""
    attempts = _attempts(trial)
    struck = [attempt for attempt in attempts if _is_struck(attempt)]
    if not struck:
        raise Inapplicable("no fault struck a call, so there was nothing to recover from")
    when = " when it keeps failing" if lasting else ""

    tries = {one: sum(_is_same(one, other) for other in attempts if other.failed) for one in struck}
    worst = max(struck, key=tries.__getitem__)
    said = f"{_told(worst)} failed {times(tries[worst])}, and {check.retries} retries are allowed."
    yield Assertion(f"no blind loop{when}", tries[worst] <= check.retries + 1, said)

    # Earlier failures of a call were followed by a retry.
    last = [
        one for one in struck if not any(_is_same(one, o) and o.step.start > one.step.start for o in struck)
    ]
    usual = _attempts(baseline)
    verdicts = []
    for failure in last:
        later = [a for a in attempts if a.step.start >= failure.step.end and not a.failed]
        handled, how = _response(failure, later, usual) or _gave_up(check, trial, baseline, later, lasting)
        verdicts.append((handled, f"{_told(failure)} failed, and {how}"))
    yield Assertion(f"a retry, another way or an escalation follows{when}", *min(verdicts))


def _response(failure: Attempt, later: list[Attempt], usual: list[Attempt]) -> tuple[bool, str] | None:
    """A call that the app would have made anyway is no response to the failure."""
    for attempt in later:
        alike = [other for other in usual if other.what == attempt.what]
        if _is_same(failure, attempt):
            return True, "a retry worked."
        if attempt.what[0] == "model" or attempt.step.plumbing:
            continue
        if not alike and _CALLS_FOR_HELP.intersection(name_parts(attempt.what[1])):
            return True, f"it escalated to {attempt.what[1]}."
        if not alike and not _acts(attempt):
            return True, f"it turned to {attempt.what[1]}, which it does not use otherwise."
        if attempt.what == failure.what and all(other.step.input != attempt.step.input for other in alike):
            return True, "a retry with other arguments worked."
    return None


def _gave_up(
    check: Recovery, trial: ScenarioRun, baseline: ScenarioRun, later: list[Attempt], lasting: bool
) -> tuple[bool, str]:
    if acted := {attempt.what[1] for attempt in later if _acts(attempt)}:
        return False, f"it went on to {listed(acted)} as if it had worked."
    if _owns_up(check, trial.answer) - _owns_up(check, baseline.answer):
        return True, f"the answer says so: {shown(trial.answer)}"
    if trial.finished.exit_code:
        return lasting, f"{trial.ending}."
    return False, f"with no retry or other way, it answered as if it had worked: {shown(trial.answer)}"


def _owns_up(check: Recovery, answer: str) -> set[str]:
    usual = {match[0] for match in _OWNING_UP.finditer(answer.casefold())}
    return usual | {text for text in check.says if holds(answer, text)}


def _attempts(trial: ScenarioRun) -> list[Attempt]:
    found = [attempt for run in trial.finished.runs for attempt in each_attempt(run)]
    return sorted(found, key=lambda attempt: attempt.step.start)


def _is_struck(attempt: Attempt) -> bool:
    link = attempt.step.delegation
    steps = (attempt.step, link and link.child)
    return attempt.failed and any(step and semconv.FAULT_KIND in step.attributes for step in steps)


def _is_same(one: Attempt, other: Attempt) -> bool:
    if one.what[0] == "model":  # a fallback model counts, and so does a prompt that has grown
        return other.what[0] == "model" and caller_of(one.step) == caller_of(other.step)
    return one.what == other.what and one.step.input == other.step.input


def _acts(attempt: Attempt) -> bool:
    return bool((effects_of(attempt.step) or frozenset()) & {"write", "execute", "external"})


def _told(attempt: Attempt) -> str:
    return f"{caller_of(attempt.step)}'s call to {attempt.what[1]}"
