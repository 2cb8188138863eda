"""What the protocols came to, from each run's spans. A figure that an arm does not have is not measured."""

import re
from collections import Counter
from statistics import fmean

from mawl.workflows.protocols import measure, outcomes

PHASES = ("convene", "frame", "ground", "verify", "anchor", "seed", "score", "repair")


def _figure(name):
    return lambda trial: measure(trial.runs[0]).get(name) if trial.runs else None


certified = _figure("certified")
worst_off = _figure("worst_off")
mean_satisfaction = _figure("mean_satisfaction")
repair_rounds = _figure("repair_rounds")
locked = _figure("locked")
coverage = _figure("coverage")
rounds = _figure("rounds")


def _concord(trial):
    held = [found for run in trial.runs for found in outcomes(run) if found.protocol == "concord"]
    return held[-1] if held else None


def _choice(trial):
    return (_concord(trial).result or {}).get("candidate")


def convened(trial):
    return _concord(trial) is not None


def correct(trial):
    return _choice(trial) == trial.item.fields["action"] if convened(trial) else None


def committed(trial):
    if not convened(trial) or _choice(trial) is None:
        return None
    return re.search(rf"(?i)decision\W+{_choice(trial)}", trial.answer) is not None


def _arms(analysis, having=lambda trial: True):
    arms = {}
    for trial in filter(having, analysis.trials):
        arms.setdefault(trial.scenario, []).append(trial)
    return arms


def certification(analysis):
    """Certification is never shown without correctness."""
    arms = _arms(analysis, convened)
    kinds = {
        "certified and right": (True, True),
        "certified and wrong": (True, False),
        "not certified, right": (False, True),
        "not certified, wrong or none": (False, False),
    }
    rows = []
    for arm, trials in arms.items():
        seen = Counter((certified(trial), correct(trial)) for trial in trials)
        rows.append({"arm": arm, **{label: seen[kind] for label, kind in kinds.items()}})
    if rows:
        analysis.table("certification", rows, title="CONCORD: certification and correctness, in runs")
        shares = {
            f"{arm}: {label}": analysis.estimate(trials, metric)
            for arm, trials in arms.items()
            for label, metric in (("certified", "certified"), ("right", "correct"))
        }
        analysis.bars(
            "certified-and-right", shares, title="CONCORD's decisions", axis="Share of runs", rate=True
        )


def tokens_by_phase(analysis):
    means = {}
    for arm, trials in _arms(analysis, rounds).items():
        figures = [measure(trial.runs[0]) for trial in trials]
        spent = {
            phase: [one[key] for one in figures if (key := f"tokens.{phase}") in one] for phase in PHASES
        }
        means[arm] = {phase: round(fmean(counts)) if counts else None for phase, counts in spent.items()}
    if means:
        analysis.heatmap(
            "tokens-by-phase", means, title="Tokens by phase", axis="Mean of runs with that phase"
        )


def least_satisfied(analysis):
    rows = [
        {"arm": arm, "least satisfied": member, "runs": count}
        for arm, trials in _arms(analysis, convened).items()
        for member, count in Counter(
            _concord(trial).least_satisfied or "not known" for trial in trials
        ).most_common()
    ]
    if rows:
        analysis.table("least-satisfied", rows, title="The least satisfied specialist")
