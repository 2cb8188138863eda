"""Four teams must agree on a release plan. A problem is a seed, from which their preferences are drawn.

`python problems.py > problems.csv` writes the dataset, with each problem's fairest plan.
"""

import itertools
import math
import random

TEAMS = ("product", "security", "operations", "finance")
ISSUES = {
    "when": ("tonight", "tomorrow", "weekend", "next-month"),
    "rollout": ("at-once", "canary", "by-region", "opt-in"),
    "review": ("unreviewed", "peer", "audit", "pentest"),
    "capacity": ("current", "reserved", "autoscaled", "doubled"),
}
PLANS = list(itertools.product(*ISSUES.values()))
THRESHOLD = 0.6


class Preferences:
    """A weight for each issue and a worth for each choice, all uniform and independent of other teams'."""

    def __init__(self, draw):
        shares = [-math.log(1 - draw()) for _ in ISSUES]  # divided by their sum, uniform on the simplex
        self.weights = [share / sum(shares) for share in shares]
        self.worth = {}
        for weight, choices in zip(self.weights, ISSUES.values(), strict=True):
            raw = [draw() for _ in choices]
            for choice, value in zip(choices, raw, strict=True):
                self.worth[choice] = weight * (value - min(raw)) / (max(raw) - min(raw))

    def utility(self, plan):
        """From 0 for the team's worst plan to 1 for its best."""
        return round(sum(self.worth[choice] for choice in plan), 9)


def preferences(seed):
    draw = random.Random(int(seed)).random
    return {team: Preferences(draw) for team in TEAMS}


def utilities(teams, plan):
    """Lowest first."""
    return sorted(own.utility(plan) for own in teams.values())


def fairest(teams):
    """The leximin-best of all 256 plans. Only someone who knew every preference could work it out."""
    return max(PLANS, key=lambda plan: utilities(teams, plan))


if __name__ == "__main__":
    print("id,input,expected")
    for seed in range(1, 101):
        print(f"problem-{seed},{seed},{' '.join(fairest(preferences(seed)))}")
