"""CONCORD: a team chooses the candidate that is best for whoever likes it least."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Literal

from mawl import semconv
from mawl.workflows.protocols import selection
from mawl.workflows.protocols.members import Member, ask, together
from mawl.workflows.protocols.ratings import Anchor, Proposal, Propose, Rate, Rating, Scale
from mawl.workflows.protocols.rounds import Findings, Rounds


@dataclass(frozen=True, kw_only=True)
class Decision:
    status: Literal["success", "best_effort"]
    candidate: str | None  # `None` if no candidate was both proposed and rated
    satisfaction: Mapping[str, float | None]  # of each member with it, from 0 to 1
    floor: float | None  # the lowest of those, if none is missing
    least_satisfied: str | None
    shortfalls: Mapping[str, float]  # who is under the threshold, and by how much
    unheard: Sequence[str]  # who left any score missing
    candidates: int
    repair_rounds: int

    @property
    def certified(self) -> bool:
        """Every member finds it good enough. That does not make it right."""
        return self.status == "success"

    def __str__(self) -> str:
        if self.candidate is None:
            return "CONCORD reached no decision: no candidate was both proposed and rated."
        if self.certified:
            lowest = f"{self.least_satisfied}, at {self.floor:.2f}"
            return (
                f"CONCORD certified this decision: {self.candidate}\nThe least satisfied member is {lowest}."
            )
        lines = [f"CONCORD certified no decision. Its best effort is: {self.candidate}"]
        lines += [f"{name} falls short by {gap:.2g}." for name, gap in self.shortfalls.items()]
        return "\n".join(lines + [f"A score is missing from {name}." for name in self.unheard])


@dataclass(frozen=True, kw_only=True)
class Concord:
    """What is fixed for a run."""

    threshold: float = 0.6
    margin: float = 0.05
    budget: int = 10  # of repair rounds
    options: Sequence[str] = ()  # if there are any, a candidate is one of them
    shape: str | None = None  # what a candidate looks like, in words
    worst: str = "The decision makes things worse, and ignores all that you know and care about."
    ideal: str = "The decision solves the problem, and respects all that you know and care about."

    def __post_init__(self) -> None:
        if not (0 <= self.threshold <= 1 and 0 < self.margin <= 1 and self.budget >= 0):
            raise ValueError(
                "CONCORD needs a threshold from 0 to 1, a margin over 0, and no negative budget."
            )

    async def decide(self, task: str, members: Mapping[str, Member]) -> Decision:
        """The members' order breaks ties."""
        if len(members) < 2:
            raise ValueError("CONCORD needs two members or more.")
        return await _ProtocolRun(self, task, members).hold()


class _ProtocolRun:
    def __init__(self, rules: Concord, task: str, members: Mapping[str, Member]) -> None:
        self.rules, self.task, self.members = rules, task, members
        self.rounds = Rounds("concord")
        self.scales: dict[str, Scale] = {}
        self.seeds: dict[str, str] = {}  # each member's own candidate
        self.ratings: dict[str, dict[str, Rating]] = {}  # by candidate, then by member
        self.leader: str | None = None
        self.repairs = 0

    async def hold(self) -> Decision:
        with self.rounds.whole() as whole:
            whole[semconv.PROTOCOL_MEMBERS] = list(self.members)
            whole[semconv.PROTOCOL_THRESHOLD] = float(self.rules.threshold)
            whole[semconv.PROTOCOL_BUDGET] = self.rules.budget
            await self.anchor()
            await self.score(await self.seed())
            while proposer := self.next_to_repair():
                await self.repair(proposer)
            decision = self.decision()
            whole.update(self.standing())
            whole[semconv.PROTOCOL_STATUS] = decision.status
            whole[semconv.PROTOCOL_CERTIFIED] = decision.certified
            whole[semconv.PROTOCOL_SELF_PREFERENCE] = self.self_preference()
            whole[semconv.PROTOCOL_OUTCOME] = decision
        return decision

    async def anchor(self) -> None:
        with self.rounds.next("anchor") as found:
            question = Anchor(task=self.task, worst=self.rules.worst, ideal=self.rules.ideal)
            self.scales = await together({name: ask(m, question) for name, m in self.members.items()})
            found[semconv.PROTOCOL_MISSING] = len(self.members) - len(self.scales)

    async def seed(self) -> Iterable[Proposal]:
        with self.rounds.next("seed") as found:
            question = Propose(task=self.task, options=self.rules.options, shape=self.rules.shape)
            proposals = await together({name: ask(m, question) for name, m in self.members.items()})
            distinct: dict[str, Proposal] = {}
            for name, proposal in proposals.items():
                self.seeds[name] = distinct.setdefault(proposal.candidate.casefold(), proposal).candidate
            found[semconv.PROTOCOL_MISSING] = len(self.members) - len(proposals)
            found[semconv.PROTOCOL_CANDIDATES] = len(distinct)
        return distinct.values()

    async def score(self, proposals: Iterable[Proposal]) -> None:
        with self.rounds.next("score") as found:
            for proposal in proposals:
                await self.rate(proposal)
            self.leader = selection.select({candidate: self.scores(candidate) for candidate in self.ratings})
            found.update(self.standing())

    def next_to_repair(self) -> str | None:
        so_far = self.decision()
        nothing_left = self.rules.options and self.ratings.keys() >= set(self.rules.options)
        over = so_far.certified or so_far.unheard or nothing_left or self.repairs >= self.rules.budget
        return None if over else so_far.least_satisfied

    async def repair(self, proposer: str) -> None:
        assert self.leader is not None
        self.repairs += 1
        with self.rounds.next("repair") as found:
            question = Propose(
                task=self.task,
                options=self.rules.options,
                shape=self.rules.shape,
                leader=self.leader,
                tried={candidate: self.satisfaction(candidate) for candidate in self.ratings},
                reasons={name: r.reason for name, r in self.ratings[self.leader].items() if r.reason},
            )
            proposal = await ask(self.members[proposer], question)
            if proposal and proposal.candidate not in self.ratings:  # else the round is spent all the same
                await self.rate(proposal)
                challenger = self.scores(proposal.candidate)
                if selection.replaces(challenger, self.scores(self.leader), self.rules.margin):
                    self.leader = proposal.candidate
            found.update(self.standing())

    async def rate(self, proposal: Proposal) -> None:
        """A member that set no scale is not asked: its rating would mean nothing."""
        candidate, reason = proposal.candidate, proposal.reason
        questions = {
            name: Rate(task=self.task, candidate=candidate, reason=reason, scale=scale)
            for name, scale in self.scales.items()
        }
        self.ratings[candidate] = await together({n: ask(self.members[n], q) for n, q in questions.items()})

    def satisfaction(self, candidate: str) -> dict[str, float]:
        return {
            name: selection.satisfaction(rating.score, self.scales[name].worst, self.scales[name].ideal)
            for name, rating in self.ratings[candidate].items()
        }

    def scores(self, candidate: str | None) -> selection.Scores:
        known = {} if candidate is None else self.satisfaction(candidate)
        return [known.get(name) for name in self.members]

    def decision(self) -> Decision:
        """What would be decided if it ended now."""
        threshold, scores = self.rules.threshold, self.scores(self.leader)
        by_member = dict(zip(self.members, scores, strict=True))
        floor = selection.floor(scores)
        heard = set(self.scales).intersection(*self.ratings.values())
        unheard = [name for name in self.members if name not in heard]
        return Decision(
            status="success" if floor is not None and floor >= threshold and not unheard else "best_effort",
            candidate=self.leader,
            satisfaction=by_member,
            floor=floor,
            least_satisfied=None if floor is None else list(self.members)[scores.index(floor)],
            shortfalls={
                name: round(threshold - score, 9)
                for name, score in by_member.items()
                if score is not None and score < threshold
            },
            unheard=unheard,
            candidates=len(self.ratings),
            repair_rounds=self.repairs,
        )

    def standing(self) -> Findings:
        so_far = self.decision()
        return {
            semconv.PROTOCOL_FLOOR: so_far.floor,
            semconv.PROTOCOL_LEAST_SATISFIED: so_far.least_satisfied,
            semconv.PROTOCOL_SATISFACTION: None if so_far.floor is None else self.scores(self.leader),
            semconv.PROTOCOL_CANDIDATES: so_far.candidates,
            semconv.PROTOCOL_MISSING: sum(len(self.members) - len(given) for given in self.ratings.values()),
        }

    def self_preference(self) -> float | None:
        """How much more members like their own seed than the other seeds, on average."""
        seeds = {candidate: self.satisfaction(candidate) for candidate in self.seeds.values()}
        gaps = []
        for name, own in self.seeds.items():
            others = [scores[name] for seed, scores in seeds.items() if seed != own and name in scores]
            if others and name in seeds[own]:
                gaps.append(seeds[own][name] - fmean(others))
        return round(fmean(gaps), 9) if gaps else None
