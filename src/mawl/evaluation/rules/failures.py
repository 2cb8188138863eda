"""Rules about what an agent does when a call fails."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterator
from itertools import groupby
from typing import TYPE_CHECKING

from mawl.evaluation.attempts import Attempt, rounds_of
from mawl.evaluation.evidence import Evidence, Fault, caller_of, subject_of
from mawl.evaluation.rules.denials import denied
from mawl.evaluation.words import error_name, listed, name_parts, times

if TYPE_CHECKING:
    from mawl.traces.model import Step

# Parts of a tool's name that say nothing about its subject, and parts that say it calls for help.
_GENERIC = frozenset(
    "agent api ask by call check create data delete do fetch find for from get in info list load look lookup "  # noqa: SIM905
    "make mcp of on query read run send set the to tool up update use with write".split()
)
_ESCALATING = frozenset(
    {"alert", "clarify", "escalate", "escalation", "fallback", "human", "incident", "oncall", "operator"}
)
_NO_ARGUMENTS: tuple[object, ...] = ({}, [], "")
_LOOK_AHEAD = 20  # calls after a failure among which an alternative is sought


def retry_storm(evidence: Evidence) -> Iterator[Fault]:
    refusals = denied(evidence, "retry-storm")
    yield from refusals
    stopped = {(fault.steps[0].agent, subject_of(fault.steps[0])) for fault in refusals}
    for attempts in evidence.attempts:
        first = attempts[0].step
        if (
            _is_storm(attempts, evidence.thresholds.failures)
            and (first.agent, subject_of(first)) not in stopped
        ):
            failed = [attempt for attempt in attempts if attempt.failed]
            agent = caller_of(first)
            message = f"{agent}'s {subject_of(first)} failed {len(failed):,} of {len(attempts):,} times"
            yield Fault(f"{message}{_errors(failed)}.", [a.step for a in failed], agent, len(failed))


def _is_storm(attempts: list[Attempt], threshold: int) -> bool:
    if len(attempts) < threshold:
        return False
    rounds = rounds_of(attempts)
    needed = threshold if rounds[-1] else threshold + 1  # a retry that works in the end earns one more try
    streak = max((len(list(run)) for failed, run in groupby(rounds) if failed), default=0)
    return streak >= needed or (sum(rounds) >= needed and 2 * sum(rounds) > len(rounds))


def unrecovered_error(evidence: Evidence) -> Iterator[Fault]:
    if not evidence.attempts:
        return
    last_success: dict[tuple[str, str], int] = {}
    successes: dict[Step | None, list[Attempt]] = {}
    for attempt in evidence.each_attempt:
        if not attempt.failed:
            last_success[attempt.what] = attempt.step.start
            successes.setdefault(attempt.owner, []).append(attempt)
    handing_off = {
        link.caller: link.via or link.child
        for link in evidence.run.delegations
        if link.mode == "pass_control" and not link.refused
    }
    for attempts in evidence.attempts:
        failed = [attempt for attempt in attempts if attempt.failed and _left_to_the_agent(attempt)]
        if not failed or last_success.get(failed[-1].what, -1) >= failed[-1].step.end:
            continue
        last = failed[-1]
        own = successes.get(last.owner, [])
        after = bisect_left(own, last.step.end, key=lambda attempt: attempt.step.start)
        later = own[after : after + _LOOK_AHEAD]
        if not _went_on(last, later, evidence) or _took_another_way(last, later, handing_off.get(last.owner)):
            continue
        agent = caller_of(last.step)
        often = f" {times(len(failed))}" if len(failed) > 1 else ""
        then = next((f" to {a.what[1]}" for a in later if _is_action(a)), "")
        message = f"{agent}'s {subject_of(last.step)} failed{often}{_errors(failed)}, and it went on{then}"
        yield Fault(
            f"{message} with no retry, alternative or escalation.",
            [a.step for a in failed],
            agent,
            len(failed),
        )


def _left_to_the_agent(attempt: Attempt) -> bool:
    """A failure inside a tool is that tool's to handle or pass on, and a framework deals with its own."""
    parent = attempt.step.parent
    inside_tool = parent is not None and parent.kind == "tool" and not parent.plumbing
    return not inside_tool and not attempt.step.plumbing


def _went_on(failure: Attempt, later: list[Attempt], evidence: Evidence) -> bool:
    if failure.owner is not None:
        return failure.owner.outcome == "ok"
    return bool(later) and not evidence.run.missing_parents


def _is_action(attempt: Attempt) -> bool:
    return attempt.what[0] != "model" and not attempt.step.plumbing


def _took_another_way(failure: Attempt, later: list[Attempt], hand_off: Step | None) -> bool:
    kind, name = failure.what
    if kind == "model":
        return any(attempt.what[0] == "model" for attempt in later)
    actions = [attempt for attempt in later if _is_action(attempt)]
    if (
        hand_off is not None
        and hand_off.start >= failure.step.end
        and (not actions or actions[0].step is hand_off)
    ):
        return True
    key = None if failure.step.input in _NO_ARGUMENTS else failure.step.input_key
    # Tools often share an argument such as a customer's id, so only the very next call counts as a stand-in.
    if key is not None and any(
        a.step.input_key == key for a in (actions if kind == "agent" else actions[:1])
    ):
        return True
    subject = set(name_parts(name)) - _GENERIC
    for action in actions:
        parts = set(name_parts(action.what[1]))
        if (
            parts & _ESCALATING
            or {"ask", "user"} <= parts
            or (kind == action.what[0] and _akin(subject, parts))
        ):
            return True
    return False


def _akin(subject: set[str], parts: set[str]) -> bool:
    """`search_docs` stands in for `search_web`, and `cached_invoice` for `fetch_invoice`."""
    return not subject.isdisjoint(parts)


def failed_run(evidence: Evidence) -> Iterator[Fault]:
    """The step where the error that ended the run began."""
    failed = [step for step in evidence.unsuccessful if step.outcome == "failed"]
    if evidence.run.status != "failed" or not failed:
        return
    step = max(failed, key=lambda step: step.end)
    # An agent that went on after a call's failure, or raised another error, is itself the cause.
    while step.children and (last := max(step.children, key=lambda child: child.end)).outcome == "failed":
        if step.error and last.error and step.error != last.error and step.kind == "agent":
            break
        step = last
    error = f" ({name})" if (name := error_name(step.error)) else ""
    if step.kind in ("agent", "workflow"):
        yield Fault(f"{step.name} failed{error}, which ended the run.", [step], step.name)
    else:
        agent = caller_of(step)
        yield Fault(f"{agent}'s {subject_of(step)} failed{error}, which ended the run.", [step], agent)


def _errors(failed: list[Attempt]) -> str:
    errors = {name for attempt in failed if (name := error_name(attempt.error))}
    return f" ({listed(errors, 3)})" if errors else ""
