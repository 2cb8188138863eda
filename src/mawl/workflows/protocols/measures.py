"""What the protocols of a recorded run came to, read from its spans."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from statistics import fmean
from typing import TYPE_CHECKING, Any

from mawl import semconv
from mawl.gate.messages import parsed

if TYPE_CHECKING:
    from mawl.traces import Run, Step


@dataclass(frozen=True)
class Outcome:
    """One run of a protocol."""

    protocol: str
    status: str | None  # `None` if it did not reach its end
    least_satisfied: str | None
    result: dict[str, Any] | None  # the fields of its `Decision` or `Contract`, if content was captured
    rounds: list[Step]
    step: Step


def outcomes(run: Run) -> list[Outcome]:
    """In order of starting."""
    found = []
    for step in run.steps:
        get = step.attributes.get
        if get(semconv.PROTOCOL_NAME) and not get(semconv.PROTOCOL_PHASE):
            result = parsed(get(semconv.PROTOCOL_OUTCOME))
            found.append(
                Outcome(
                    protocol=step.attributes[semconv.PROTOCOL_NAME],
                    status=get(semconv.PROTOCOL_STATUS),
                    least_satisfied=get(semconv.PROTOCOL_LEAST_SATISFIED),
                    result=result if isinstance(result, dict) else None,
                    rounds=[child for child in step.children if semconv.PROTOCOL_PHASE in child.attributes],
                    step=step,
                )
            )
    return found


def measure(run: Run) -> dict[str, float]:
    """Figures by name. One that the spans do not show is left out.

    Rounds and tokens are totals. The rest describe the last run of each protocol.
    """
    found = outcomes(run)
    figures: dict[str, float | None] = {}
    for outcome in found:
        figures.update(_of_concord(outcome) if outcome.protocol == "concord" else _of_accord(outcome))
    phases: dict[str, list[Step]] = {}
    for step in (step for outcome in found for step in outcome.rounds):
        phases.setdefault(step.attributes[semconv.PROTOCOL_PHASE], []).append(step)
    if found:
        figures["rounds"] = sum(map(len, phases.values()))
        figures.update({f"tokens.{phase}": _tokens(steps) for phase, steps in phases.items()})
        figures["protocol_tokens"] = spent = _tokens([outcome.step for outcome in found])
        total = _tokens([step for step in run.steps if step.parent is None])
        figures["protocol_share"] = spent / total if spent and total else None
    if "certified" in figures:
        figures["repair_rounds"] = len(phases.get("repair", ()))
    return {name: value for name, value in figures.items() if value is not None}


def _of_concord(outcome: Outcome) -> dict[str, float | None]:
    get = outcome.step.attributes.get
    scores = parsed(get(semconv.PROTOCOL_SATISFACTION))  # some backends store a list as its JSON text
    return {
        "certified": outcome.status == "success",
        "worst_off": get(semconv.PROTOCOL_FLOOR),
        "mean_satisfaction": fmean(scores) if scores and isinstance(scores, list) else None,
        "candidates": get(semconv.PROTOCOL_CANDIDATES),
        "missing_scores": get(semconv.PROTOCOL_MISSING),
        "self_preference": get(semconv.PROTOCOL_SELF_PREFERENCE),
    }


def _of_accord(outcome: Outcome) -> dict[str, float | None]:
    get = outcome.step.attributes.get
    return {
        "locked": outcome.status == "locked",
        "coverage": get(semconv.PROTOCOL_COVERAGE),
        "flagged": get(semconv.PROTOCOL_FLAGGED),
    }


def _tokens(steps: list[Step]) -> int | None:
    """`None` if there is no model call, or one that was answered does not say what it used."""
    calls = [call for step in steps for call in _model_calls(step) if call.usage or call.outcome == "ok"]
    counts = [
        n for c in calls for n in ((c.usage.input_tokens, c.usage.output_tokens) if c.usage else [None])
    ]
    return sum(filter(None, counts)) if counts and None not in counts else None


def _model_calls(step: Step) -> Iterator[Step]:
    pending = [step]
    while pending:
        step = pending.pop()
        pending += step.children
        if step.kind == "model":
            yield step
