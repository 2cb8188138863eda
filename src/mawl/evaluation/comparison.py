"""What changed between two runs, or between two sets of runs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from typing import Literal

from msgspec import Struct

from mawl.errors import MawlError
from mawl.evaluation import statistics
from mawl.evaluation.completeness import flaws
from mawl.evaluation.dimensions import DIMENSIONS, score_of
from mawl.evaluation.prompts import PromptChange, prompt_changes
from mawl.evaluation.results import SCHEMA, SCORING, Report, RunResult
from mawl.evaluation.words import plural

DEFAULT_TOLERANCE = 2.0  # points
_SHARE_TOLERANCE = 0.05  # of runs; a change that is unclear but surely less than this is no reason for doubt


class Change(Struct):
    """One figure on each side, as a mean over its runs. `interval` holds the true change at 95%."""

    before: float | None
    after: float | None
    change: float | None = None
    interval: tuple[float, float] | None = None

    @property
    def clear(self) -> bool:
        """Whether it moved by more than chance explains. Between two single runs, any change counts."""
        return bool(self.change) and (self.interval is None or self.interval[0] * self.interval[1] > 0)


class AgentPromptChange(Struct):
    """How an agent's prompts differ, and its own figures as means over the runs where it called a model."""

    changes: list[PromptChange]
    figures: dict[str, Change]


class Comparison(Struct, kw_only=True):
    """What changed between two sets of results."""

    schema: int = SCHEMA
    scoring: int = SCORING
    runs: dict[str, int]  # how many, before and after
    score: Change  # over the dimensions that both sides measure
    measured: int
    dimensions: dict[str, Change]
    figures: dict[str, Change]
    completed: Change  # the share of runs, as are `findings` and `agents`
    findings: dict[str, Change]
    agents: dict[str, Change]
    edges: dict[str, Change]  # delegations in a run
    tools: dict[str, Change]  # calls in a run
    regressions: list[str]
    prompts: dict[str, AgentPromptChange] = {}  # by agent
    scripted_runs: dict[str, int] = {}  # before and after
    doubts: list[str] = []  # why the runs cannot show that nothing got worse
    verdict: Literal["no_regression", "regression", "cannot_tell"] = "no_regression"
    passed: bool = True  # false on a regression, on input that is not whole, and on a fall that may be one


_FIGURES: dict[str, Callable[[RunResult], float | None]] = {
    "delegations": lambda run: sum(not edge.refused for edge in run.delegations),
    "depth": lambda run: run.counts.depth,
    "context_bytes": lambda run: run.counts.context_bytes,
    "tools_offered": lambda run: run.counts.tools_offered,
    "denials": lambda run: run.counts.denials,
    "tool_calls": lambda run: sum(run.tool_calls.values()),
    "model_calls": lambda run: run.usage.model_calls,
    "failures": lambda run: run.counts.failures,
    "retries": lambda run: run.counts.retries,
    "input_tokens": lambda run: run.usage.input_tokens,
    "output_tokens": lambda run: run.usage.output_tokens,
    "cost_usd": lambda run: run.usage.cost_usd,
    "seconds": lambda run: run.seconds,
}
_AGENT_FIGURES = ("findings", "delegations", "tool_calls", "model_calls", "input_tokens", "output_tokens")


def compare(
    before: Report | Sequence[RunResult],
    after: Report | Sequence[RunResult],
    *,
    tolerance: float = DEFAULT_TOLERANCE,
) -> Comparison:
    """Set `after` against `before`. A score that falls by no more than `tolerance` is no regression."""
    sides = [side.runs if isinstance(side, Report) else side for side in (before, after)]
    if not all(sides):
        raise MawlError("each side of a comparison needs at least one run")
    dimensions = {name: _means(sides, _score_in(name)) for name in DIMENSIONS}
    shared = [name for name, change in dimensions.items() if change.change is not None]

    scores = [[score for run in side if (score := _score_on(shared, run)) is not None] for side in sides]
    comparison = Comparison(
        runs={"before": len(sides[0]), "after": len(sides[1])},
        score=_change(*scores),
        measured=len(shared),
        dimensions=dimensions,
        figures={name: _means(sides, figure) for name, figure in _FIGURES.items()},
        completed=_change(*([run.status == "completed" for run in side] for side in sides), rate=True),
        findings=_by_name(sides, lambda run: {finding.rule for finding in run.findings}, rate=True),
        agents=_by_name(sides, lambda run: run.agents, rate=True),
        edges=_by_name(
            sides, lambda run: [f"{e.source} → {e.target}" for e in run.delegations if not e.refused]
        ),
        tools=_by_name(sides, lambda run: run.tool_calls),
        regressions=[],
        prompts=dict(_reprompted(sides)),
        scripted_runs={
            name: sum(run.scripted for run in side)
            for name, side in zip(("before", "after"), sides, strict=True)
        },
    )
    severe = {f.rule for run in sides[1] for f in run.findings if f.severity in ("error", "critical")}
    comparison.regressions = list(_regressions(comparison, severe, tolerance))
    damage = [*_damage("Before", before), *_damage("After", after)]
    unclear = [] if comparison.regressions else list(_unclear_falls(comparison, severe, tolerance))
    comparison.passed = not (comparison.regressions or damage or unclear)
    comparison.doubts = damage + unclear
    interval = comparison.score.interval
    # The same scores on both sides, as a fixed set of cases gives, are no sample to doubt.
    if comparison.passed and interval and interval[0] < -tolerance and sorted(scores[0]) != sorted(scores[1]):
        comparison.doubts.append(f"The runs are too few to rule out a fall of {-interval[0]:.1f} points.")
    if comparison.regressions or comparison.doubts:
        comparison.verdict = "regression" if comparison.regressions else "cannot_tell"
    return comparison


def _score_on(dimensions: list[str], run: RunResult) -> float | None:
    return score_of({name: run.dimensions[name] for name in dimensions}, run.status, run.findings)[0]


def _damage(name: str, side: Report | Sequence[RunResult]) -> list[str]:
    if isinstance(side, Report):
        return [f"{name}: {flaw}." for flaw in flaws(side.summary)]
    count = sum(run.missing is not None for run in side)
    return [f"{name}: the trace of {plural(count, 'run')} is incomplete."] if count else []


def _unclear_falls(comparison: Comparison, severe: set[str], tolerance: float) -> Iterable[str]:
    """What looks worse, in too few runs to say either that it is or that it is not."""
    too_few = "in too few runs to tell that from chance."
    score, completed = comparison.score, comparison.completed
    if score.change is not None and score.change < -tolerance:
        yield f"The score fell from {score.before:.1f} to {score.after:.1f}, {too_few}"
    if (completed.change or 0) < 0 and completed.interval and completed.interval[0] < -_SHARE_TOLERANCE:
        yield f"{completed.after:.0%} of runs completed, down from {completed.before:.0%}, {too_few}"
    for rule, found in comparison.findings.items():
        rose = rule in severe and (found.change or 0) > 0
        if rose and found.interval and found.interval[1] > _SHARE_TOLERANCE:
            yield f"{rule} is in {found.after:.0%} of runs, up from {found.before:.0%}, {too_few}"


def _reprompted(sides: list[Sequence[RunResult]]) -> Iterable[tuple[str, AgentPromptChange]]:
    runs_of: dict[str, tuple[list[RunResult], list[RunResult]]] = {
        agent: ([], []) for side in sides for run in side for agent in run.prompts
    }
    for position, side in enumerate(sides):
        for run in side:
            for agent, usage in run.by_agent.items():
                if usage.model_calls and agent in runs_of:
                    runs_of[agent][position].append(run)
    for agent, active in sorted(runs_of.items()):
        # Where it did not run, nothing shows which prompt it would have had.
        if all(active) and (changes := list(prompt_changes(agent, active))):
            figures = {name: _means(active, _of_agent(agent, name)) for name in _AGENT_FIGURES}
            yield agent, AgentPromptChange(changes, figures)


def _of_agent(agent: str, figure: str) -> Callable[[RunResult], float | None]:
    if figure == "findings":
        return lambda run: sum(finding.agent == agent for finding in run.findings)
    if figure == "delegations":
        return lambda run: sum(edge.source == agent and not edge.refused for edge in run.delegations)
    return lambda run: getattr(run.by_agent[agent], figure)


def _score_in(dimension: str) -> Callable[[RunResult], float | None]:
    return lambda run: run.dimensions[dimension].score


def _means(sides: Sequence[Sequence[RunResult]], figure: Callable[[RunResult], float | None]) -> Change:
    before, after = ([value for value in map(figure, side) if value is not None] for side in sides)
    return _change(before, after)


def _by_name(
    sides: list[Sequence[RunResult]],
    count: Callable[[RunResult], Iterable[str] | Mapping[str, int]],
    rate: bool = False,
) -> dict[str, Change]:
    counts: dict[str, tuple[list[int], list[int]]] = {}
    for position, side in enumerate(sides):
        for run in side:
            for name, number in Counter(count(run)).items():
                counts.setdefault(name, ([], []))[position].append(number)

    @cache  # names that hold an id are many, and nearly all are in one run once
    def change(*present: tuple[int, ...]) -> Change:
        before, after = (
            own + (0,) * (len(side) - len(own)) for own, side in zip(present, sides, strict=True)
        )
        return _change(before, after, rate=rate)

    return {name: change(*map(tuple, counts[name])) for name in sorted(counts)}


def _change(before: Sequence[float], after: Sequence[float], *, rate: bool = False) -> Change:
    old, new = (round(statistics.mean(side), 8) if side else None for side in (before, after))
    if old is None or new is None:
        return Change(old, new)
    interval = (statistics.difference_of_rates if rate else statistics.difference_of_means)(before, after)
    return Change(old, new, round(new - old, 8), interval and (round(interval[0], 8), round(interval[1], 8)))


def _regressions(comparison: Comparison, severe: set[str], tolerance: float) -> Iterable[str]:
    score, completed = comparison.score, comparison.completed
    if score.change is None:
        yield "No dimension is measured on both sides, so nothing shows that the score held."
    elif score.clear and score.change < -tolerance:
        over = plural(comparison.measured, "dimension")
        yield f"The score fell from {score.before:.1f} to {score.after:.1f}, over {over}."
    single = comparison.runs == {"before": 1, "after": 1}
    if completed.clear and (completed.change or 0) < 0:
        share = f"{completed.after:.0%} of runs completed, down from {completed.before:.0%}."
        yield "The run no longer completes." if single else share
    for rule, found in comparison.findings.items():
        if rule in severe and found.clear and (found.change or 0) > 0:
            yield (
                f"{rule} is new."
                if single
                else f"{rule} is in {found.after:.0%} of runs, up from {found.before:.0%}."
            )
