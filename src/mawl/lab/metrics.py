"""The built-in and custom metrics of a trial. Each returns a number, a bool, or None for "not measured"."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from msgspec.structs import replace

from mawl._internal.suggestions import suggest
from mawl.errors import MawlError
from mawl.evaluation.dimensions import DIMENSIONS
from mawl.evaluation.results import RunResult
from mawl.lab.answer_checks import check_for
from mawl.lab.results import Better, Metric
from mawl.lab.spec.folder import Lab, errors_located_at
from mawl.lab.spec.plan import Settings
from mawl.lab.spec.schema import MetricUse
from mawl.lab.trials import Trial
from mawl.report.phrases import title

Measure = Callable[[Trial], Any]

DEFAULT = ("goal_success", "latency", "tokens", "cost", "score", "denials")
JUDGED = ("relevancy", "judged_success")


@dataclass
class Meter:
    metric: Metric
    measure: Measure
    asked_for: bool = True  # and not there by default, so that it matters if nothing is measured


def reading(measure: Measure, trial: Trial, what: str) -> float | bool | None:
    with errors_located_at(f"{what}, on {trial.scenario} and item {trial.item.id}"):
        value = measure(trial)
        if value is None or isinstance(value, bool | np.bool_):
            return None if value is None else bool(value)
        if not isinstance(value, numbers.Real):
            raise MawlError(f"it returned a {type(value).__name__}, and must return a number, a bool or None")
        return float(value) if math.isfinite(value) else None


def meters_for(lab: Lab, settings: Settings) -> list[Meter]:
    written = settings.study.metrics
    default = [*DEFAULT[:1], *(JUDGED[:1] if lab.experiment.judge else ()), *DEFAULT[1:]]
    meters: dict[str, Meter] = {}
    for number, use in enumerate([MetricUse(use=name) for name in default] if written is None else written):
        place = lab.place(*settings.at("metrics"), number)
        for metric, measure in _named(lab, use, place):
            if metric.name in meters or (metric.name == "failed" and use.use != "failed"):
                raise MawlError(f"{place}: there is already a metric {metric.name!r}; give this one a `name`")
            meters[metric.name] = Meter(metric, measure, written is not None)
    meters.setdefault("failed", Meter(*BUILT_IN["failed"]))
    return list(meters.values())


def _named(lab: Lab, use: MetricUse, place: str) -> Iterator[tuple[Metric, Measure]]:
    if use.use == "dimensions":
        yield from (BUILT_IN[name] for name in DIMENSIONS)
        return
    if ":" in use.use:
        name = use.name or use.use.rpartition(":")[2]
        metric, measure = Metric(name, title(name)), lab.function(use.use, place)
    elif use.use in BUILT_IN:
        metric, measure = BUILT_IN[use.use]
    else:
        advice = suggest(use.use, [*BUILT_IN, "dimensions"])
        raise MawlError(f"{place}: there is no metric {use.use!r} (your own is FILE.py:FUNCTION); {advice}")
    yield replace(metric, **use.model_dump(exclude={"use"}, exclude_none=True)), measure


def _goal_success(trial: Trial) -> bool | None:
    if trial.item.expected is None:
        return None
    return not trial.failed and check_for(trial.item.expected)(trial.answer)


def _judged(criterion: str) -> Measure:
    def measure(trial: Trial) -> float | None:
        if trial.failed and trial.is_judged:  # left out, it would raise the mean of a scenario that crashes
            return 0
        opinion = trial.judgement and trial.judgement.criteria.get(criterion)
        return None if not opinion or opinion.score is None else opinion.score / 100

    return measure


def _total(part: Callable[[RunResult], float | None]) -> Measure:
    """Over a trial's runs. A sum that lacks a part, as after a timeout, would read as the whole."""

    def measure(trial: Trial) -> float | None:
        parts = [part(result) for result in trial.evaluations]
        whole = parts and None not in parts and not trial.timed_out
        whole = whole and all(run.status != "incomplete" for run in trial.runs)
        return sum(part or 0 for part in parts) if whole else None

    return measure


def _used(*fields: str) -> Measure:
    def part(result: RunResult) -> float | None:
        amounts = [getattr(result.usage, name) for name in fields]
        return 0 if not result.usage.model_calls else None if None in amounts else sum(amounts)

    def measure(trial: Trial) -> float | None:
        answered = [step for step in trial.steps if step.kind == "model" and step.outcome == "ok"]
        known = answered and all(step.usage and step.usage.input_tokens is not None for step in answered)
        return _total(part)(trial) if known else None

    return measure


def _mean(part: Callable[[RunResult], float | None]) -> Measure:
    def measure(trial: Trial) -> float | None:
        known = [value for result in trial.evaluations if (value := part(result)) is not None]
        return sum(known) / len(known) if known else None

    return measure


def _dimension(name: str) -> Measure:
    return _mean(lambda result: result.dimensions[name].score)


def _built_in() -> Iterable[tuple[str, Better | None, str | None, Measure]]:
    yield "goal_success", "higher", None, _goal_success
    yield "relevancy", "higher", None, _judged("relevancy")
    yield "judged_success", "higher", None, _judged("goal_success")
    yield "failed", "lower", None, lambda trial: trial.failed
    yield "latency", "lower", "s", lambda trial: trial.seconds
    yield "tokens", "lower", None, _used("input_tokens", "output_tokens")
    yield "input_tokens", "lower", None, _used("input_tokens")
    yield "output_tokens", "lower", None, _used("output_tokens")
    yield "cost", "lower", "USD", _used("cost_usd")
    yield "model_calls", None, None, _total(lambda result: result.usage.model_calls)
    yield "tool_calls", None, None, _total(lambda result: sum(result.tool_calls.values()))
    yield "delegations", None, None, _total(lambda result: len(result.delegations))
    yield "decisions", None, None, _total(lambda result: sum(result.decisions.values()))
    yield "denials", None, None, _total(lambda result: result.decisions.get("deny", 0))
    yield "approvals", None, None, _total(lambda result: result.decisions.get("approve", 0))
    yield "score", "higher", None, _mean(lambda result: result.score)
    yield from ((name, "higher", None, _dimension(name)) for name in DIMENSIONS)


BUILT_IN = {
    name: (Metric(name, title(name), better, unit), measure) for name, better, unit, measure in _built_in()
}
