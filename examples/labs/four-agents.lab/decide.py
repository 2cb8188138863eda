"""`python decide.py SEED WAY` has four teams choose a plan, and prints it. No model takes part."""

import asyncio
import random
import sys
from collections import Counter

from problems import PLANS, THRESHOLD, preferences

import mawl
from mawl.workflows.protocols import Anchor, Concord, Propose, Rate


class Member:
    """Knows its own preferences and nobody else's, and answers truthfully. Each answer is an agent run."""

    def __init__(self, name, own):
        self._own = own
        agent = mawl.agent(name=name)
        self.anchor = agent(lambda: {"worst": 0, "ideal": 100})
        self.propose = agent(lambda: max(PLANS, key=own.utility))
        self.rate = agent(lambda plan: own.utility(plan))
        self.priorities = agent(lambda: own.weights)
        self.repair = agent(self._repair)

    def _repair(self, leader, tried):
        """The smallest new change to the leader that helps this member, and of those the most helpful."""
        utility, now = self._own.utility, self._own.utility(leader)
        better = [plan for plan in PLANS if utility(plan) > now and plan not in tried]
        return max(better, key=lambda plan: (in_common(plan, leader), utility(plan)), default=leader)

    def __call__(self, question):
        match question:
            case Anchor():
                return self.anchor()
            case Propose(leader=None):
                return {"candidate": " ".join(self.propose())}
            case Propose(leader=leader, tried=tried):
                return {"candidate": " ".join(self.repair(as_plan(leader), list(map(as_plan, tried))))}
            case Rate(candidate=candidate):
                return {"score": min(100, 100 * self.rate(as_plan(candidate)))}


class Guesser(Member):
    """Repairs with any new plan at all."""

    def _repair(self, leader, tried):
        return random.Random(repr(tried)).choice([plan for plan in PLANS if plan not in tried])


def as_plan(text):
    return tuple(text.split())


def in_common(plan, other):
    return sum(ours == theirs for ours, theirs in zip(plan, other, strict=True))


def proposals(members):
    return [member.propose() for member in members.values()]


def concord(members, budget=10):
    decision = asyncio.run(Concord(threshold=THRESHOLD, budget=budget).decide("Plan the release.", members))
    return as_plan(decision.candidate)


def mediator_writes(members):
    """In place of a model that writes a plan: each issue goes to the team that says it cares most."""
    heard = [(member.propose(), member.priorities()) for member in members.values()]
    return tuple(max(heard, key=lambda said: said[1][issue])[0][issue] for issue in range(len(PLANS[0])))


def mediator_picks(members):
    """In place of a model that picks a proposal: the one that has most in common with the others."""
    plans = proposals(members)
    return max(plans, key=lambda plan: sum(in_common(plan, other) for other in plans))


def owner_decides(members):
    return members["product"].propose()


def best_average(members):
    return max(proposals(members), key=lambda plan: sum(member.rate(plan) for member in members.values()))


def vote(members):
    """Nobody may vote for its own proposal, or every vote would be a tie."""
    plans = proposals(members)
    votes = Counter(
        max(plans[:at] + plans[at + 1 :], key=member.rate) for at, member in enumerate(members.values())
    )
    return max(plans, key=votes.__getitem__)


def unanimity(members):
    accepted = (
        plan for plan in proposals(members) if all(m.rate(plan) >= THRESHOLD for m in members.values())
    )
    return next(accepted, None)


WAYS = {
    "concord": concord,
    "mediator-writes": mediator_writes,
    "mediator-picks": mediator_picks,
    "owner-decides": owner_decides,
    "best-average": best_average,
    "vote": vote,
    "unanimity": unanimity,
    "concord-no-repair": lambda members: concord(members, budget=0),
    "concord-random-repair": concord,
}


@mawl.agent
def initiator(seed, way):
    kind = Guesser if way == "concord-random-repair" else Member
    plan = WAYS[way]({name: kind(name, own) for name, own in preferences(seed).items()})
    return " ".join(plan) if plan else "deadlock"


if __name__ == "__main__":
    print(initiator(*sys.argv[1:]))
