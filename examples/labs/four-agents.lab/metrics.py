"""Each plan is judged by the teams' true preferences, and not by what any way of deciding says of it."""

from collections import Counter
from statistics import fmean

from problems import TEAMS, THRESHOLD, preferences, utilities

from mawl.workflows.protocols import measure, outcomes


def _satisfaction(trial):
    """Lowest first. A deadlock, like a failed run, is the worst outcome for everyone."""
    return utilities(preferences(trial.item.input), trial.answer.split()) if decided(trial) else [0.0]


def _best_floor(trial):
    return utilities(preferences(trial.item.input), trial.item.expected.split())[0]


def _figure(trial, name):
    return measure(trial.runs[0]).get(name) if trial.runs else None


def decided(trial):
    return not trial.failed and trial.answer.strip() != "deadlock"


def worst_off(trial):
    return _satisfaction(trial)[0]


def mean_satisfaction(trial):
    return fmean(_satisfaction(trial))


def acceptable(trial):
    return worst_off(trial) >= THRESHOLD


def correct(trial):
    return trial.answer.strip() == trial.item.expected


def certified(trial):
    return _figure(trial, "certified")


def repair_rounds(trial):
    return _figure(trial, "repair_rounds")


def questions(trial):
    return sum(step.kind == "agent" and step.name in TEAMS for step in trial.steps)


def certification(analysis):
    """CONCORD's certificates beside the truth."""
    trials = [trial for trial in analysis.trials if trial.scenario == "concord" and not trial.failed]
    rows = []
    for label, given in (("certified", True), ("best effort", False)):
        if group := [trial for trial in trials if certified(trial) == given]:
            least = Counter(outcomes(trial.runs[0])[0].least_satisfied for trial in group)
            rows.append(
                {
                    "outcome": label,
                    "problems": len(group),
                    "every team at 0.6": sum(map(acceptable, group)),
                    "such a plan exists": sum(_best_floor(trial) >= THRESHOLD for trial in group),
                    "the fairest plan": sum(map(correct, group)),
                    "lowest satisfaction": round(fmean(map(worst_off, group)), 3),
                    "that of the fairest plan": round(fmean(map(_best_floor, group)), 3),
                    "least satisfied": ", ".join(f"{team} {least[team]}" for team in TEAMS),
                }
            )
    analysis.table("certification", rows, title="CONCORD: certification and correctness")
