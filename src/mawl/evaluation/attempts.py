"""Groups failed calls with their retries, for tools, models and delegates."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from msgspec import Struct

if TYPE_CHECKING:
    from mawl.traces.model import Run, Step


class Attempt(Struct, eq=False):
    """One try. A delegation is one try, though both a tool and an agent run may describe it."""

    step: Step
    owner: Step | None  # the agent run that made it
    what: tuple[str, str]  # kind and name
    failed: bool
    error: str | None


def each_attempt(run: Run) -> Iterator[Attempt]:
    """The calls that came to an end, well or badly, in order of starting."""
    for step in run.steps:
        outcome = step.outcome
        if outcome != "ok" and outcome != "failed":
            continue
        link = step.delegation
        if link is None:
            if step.kind != "agent" and step.kind != "workflow":
                yield Attempt(step, step.agent, (step.kind, step.name), outcome == "failed", step.error)
        elif step is (link.via or link.child) and not link.refused:
            # Frameworks turn a delegate's failure into a successful tool result. After a hand-off
            # nobody waits, so the delegate's failure is not the caller's.
            child = link.child if link.mode == "return_to_caller" else None
            if child is not None and child.outcome == "failed":
                yield Attempt(step, link.caller, ("agent", link.target), True, child.error or step.error)
            elif step is link.via or child is not None:
                yield Attempt(step, link.caller, ("agent", link.target), outcome == "failed", step.error)


def attempts_of(run: Run) -> list[list[Attempt]]:
    """For each thing that failed in an agent run, all of that agent run's tries of it."""
    groups: dict[tuple[Step | None, tuple[str, str]], list[Attempt]] = {}
    troubled = {}
    for attempt in each_attempt(run):
        key = attempt.owner, attempt.what
        group = groups.setdefault(key, [])
        group.append(attempt)
        if attempt.failed:
            troubled[key] = group
    return list(troubled.values())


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
