"""Groups failed calls with their retries, for tools, models and delegates."""

from __future__ import annotations

from collections.abc import Container, Iterator
from typing import TYPE_CHECKING

from msgspec import Struct

from mawl.evaluation.error_results import ERROR_RESULT, returned_error

if TYPE_CHECKING:
    from mawl.traces.model import Run, Step


class Attempt(Struct, eq=False):
    """One try. A delegation is one try, though both a tool and an agent run may describe it."""

    step: Step
    owner: Step | None  # the agent run that made it
    what: tuple[str, str]  # kind and name
    failed: bool
    error: str | None


def each_attempt(run: Run, errors: Container[Step] | None = None) -> Iterator[Attempt]:
    """The calls that came to an end, well or badly, in order. `errors` are those that returned one."""
    errors = set(filter(returned_error, run.steps)) if errors is None else errors
    for step in run.steps:
        if step.outcome == "failed":
            failed, error = True, step.error
        elif step.outcome != "ok":
            continue
        else:
            failed, error = (True, ERROR_RESULT) if step in errors else (False, None)
        link = step.delegation
        if link is None:
            if step.kind != "agent" and step.kind != "workflow":
                yield Attempt(step, step.agent, (step.kind, step.name), failed, error)
        elif step is (link.via or link.child) and not link.refused:
            # Frameworks turn a delegate's failure into a successful tool result. After a hand-off
            # nobody waits, so the delegate's failure is not the caller's.
            child = link.child if link.mode == "return_to_caller" else None
            if child is not None and child.outcome == "failed":
                yield Attempt(step, link.caller, ("agent", link.target), True, child.error or error)
            elif step is link.via or child is not None:
                yield Attempt(step, link.caller, ("agent", link.target), failed, error)


def attempts_of(run: Run) -> list[list[Attempt]]:
    """For each thing that failed in an agent run, all of that agent run's tries of it."""
    return retried(list(each_attempt(run)))


def retried(attempts: list[Attempt]) -> list[list[Attempt]]:
    """As `attempts_of`, from a run's attempts."""
    groups: dict[tuple[Step | None, tuple[str, str]], list[Attempt]] = {
        (attempt.owner, attempt.what): [] for attempt in attempts if attempt.failed
    }
    owners = {owner for owner, _ in groups}
    for attempt in attempts:
        if attempt.owner in owners and (key := (attempt.owner, attempt.what)) in groups:
            groups[key].append(attempt)
    return list(groups.values())


def rounds_of(attempts: list[Attempt]) -> list[bool]:
    """Whether each round of tries failed. Tries that overlap are one round: none saw another's result."""
    rounds: list[bool] = []
    until = 0
    for attempt in attempts:
        if rounds and attempt.step.start < until:
            rounds[-1] = rounds[-1] and attempt.failed
        else:
            rounds.append(attempt.failed)
        until = max(until, attempt.step.end)
    return rounds
