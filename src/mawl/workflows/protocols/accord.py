"""ACCORD: before it starts, a team settles who is there, what the problem is and what its words mean."""

from __future__ import annotations

import itertools
import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Literal, TypedDict

from mawl import semconv
from mawl.workflows.protocols import merging
from mawl.workflows.protocols.members import A, Member, Question, ask, together
from mawl.workflows.protocols.merging import Similarity
from mawl.workflows.protocols.rounds import Findings, Rounds
from mawl.workflows.protocols.statements import Convene, Frame, Ground, Statement, Verify

FlagKind = Literal["duplicate_role", "singleton", "disputed_term", "gap", "unverifiable", "no_answer"]
PHASES = ("convene", "frame", "ground", "verify", "lock")
HEADING = "The team's contract (ACCORD): "  # the rest of the line is the contract


class Flag(TypedDict):
    kind: FlagKind
    subject: str  # the role, statement, term or phase
    members: list[str]


@dataclass(frozen=True, kw_only=True)
class Contract:
    """What the team has settled, as plain data, and the flags that each phase can raise.

    - `roster`: each member's role, capabilities and access. Flag: `duplicate_role`.
    - `problem_frame`: each clause's `kind`, `text` and `support`. A member makes up to six statements:
      objectives, constraints, assumptions, sub-goals and deliverables. It sees the frame and answers again
      while a statement stands alone and the frame still changes. Flag: `singleton`.
    - `glossary`: whether each term is `agreed`, with a `definition` or the `variants`. Definitions that
      differ but reach a similarity of 0.55 get one more round. Flag: `disputed_term`.
    - `verifiable_objective`: the `action`, and each clause's `owner`, `check` and `checker`. A member names
      up to three things that it knows and two checks, and greedy set cover assigns them. Flags: `gap`,
      `unverifiable`.
    - `status` and `flagged_items`, among which is `no_answer`.
    """

    status: Literal["locked", "unlocked"]
    roster: dict[str, dict[str, Any]]
    problem_frame: list[dict[str, Any]]
    glossary: dict[str, dict[str, Any]]
    verifiable_objective: dict[str, Any]
    flagged_items: list[Flag]

    @property
    def locked(self) -> bool:
        return self.status == "locked"

    @property
    def coverage(self) -> float | None:
        return merging.coverage([len(clause["support"]) for clause in self.problem_frame])

    def __str__(self) -> str:
        return HEADING + json.dumps(asdict(self), ensure_ascii=False)


@dataclass(frozen=True, kw_only=True)
class Accord:
    """What is fixed for a run."""

    terms: Sequence[str] = ()
    action: str | None = None  # the tool that the team will act with
    frame_rounds: int = 3
    similarity: Similarity = field(default_factory=merging.similarity)

    async def agree(self, task: str, members: Mapping[str, Member]) -> Contract:
        if len(members) < 2:
            raise ValueError("ACCORD needs two members or more.")
        return await _ProtocolRun(self, task, members).hold()


class _ProtocolRun:
    def __init__(self, rules: Accord, task: str, members: Mapping[str, Member]) -> None:
        self.rules, self.task, self.members = rules, task, members
        self.rounds = Rounds("accord")
        self.flags: list[Flag] = []
        self.heard: dict[str, set[str]] = {}  # who answered in each phase

    async def hold(self) -> Contract:
        with self.rounds.whole() as whole:
            whole[semconv.PROTOCOL_MEMBERS] = list(self.members)
            whole[semconv.PROTOCOL_SIMILARITY] = self.rules.similarity.name
            roster = await self.convene()
            frame = await self.frame()
            glossary = await self.ground()
            clauses = await self.verify([statement.text for statement in frame])
            with self.rounds.next("lock") as found:
                for phase, heard in self.heard.items():
                    if silent := [name for name in self.members if name not in heard]:
                        self.flag("no_answer", phase, silent)
                # Flags do not block. But what one member says alone is no agreement.
                quorate = all(len(heard) >= 2 for heard in self.heard.values())
                contract = Contract(
                    status="locked" if quorate else "unlocked",
                    roster=roster,
                    problem_frame=[{**said.model_dump(), "support": by} for said, by in frame.items()],
                    glossary=glossary,
                    verifiable_objective={"action": self.rules.action, "clauses": clauses},
                    flagged_items=self.flags,
                )
                found[semconv.PROTOCOL_STATUS] = whole[semconv.PROTOCOL_STATUS] = contract.status
            whole[semconv.PROTOCOL_COVERAGE] = contract.coverage
            whole[semconv.PROTOCOL_FLAGGED] = len(self.flags)
            whole[semconv.PROTOCOL_OUTCOME] = contract
        return contract

    async def convene(self) -> dict[str, dict[str, Any]]:
        with self.rounds.next("convene") as found:
            roster = await self.put(dict.fromkeys(self.members, Convene(task=self.task)), found)
        for names in self.clusters({name: entry.role for name, entry in roster.items()}):
            if len(names) > 1:
                self.flag("duplicate_role", roster[names[0]].role, names)
        return {name: entry.model_dump() for name, entry in roster.items()}

    async def frame(self) -> dict[Statement, list[str]]:
        """Each statement, with its supporters. A member stands by what it last said."""
        said: dict[str, list[Statement]] = {name: [] for name in self.members}
        frame: dict[Statement, list[str]] = {}
        for _ in range(max(1, self.rules.frame_rounds)):
            with self.rounds.next("frame") as found:
                question = Frame(task=self.task, action=self.rules.action, so_far=frame)
                answers = await self.put(dict.fromkeys(self.members, question), found)
                said.update({name: answer.statements for name, answer in answers.items()})
                texts = {(name, one): one.text for name, statements in said.items() for one in statements}
                earlier, frame = frame, {}
                for cluster in merging.clusters(texts, self.rules.similarity):
                    frame[cluster[0][1]] = list(dict.fromkeys(name for name, _ in cluster))
                coverage = merging.coverage([len(support) for support in frame.values()])
                found[semconv.PROTOCOL_COVERAGE] = coverage
            if coverage == 1 or frame == earlier:  # the next round would ask the same again
                break
        for statement, support in frame.items():
            if len(support) == 1:
                self.flag("singleton", statement.text, support)
        return frame

    async def ground(self) -> dict[str, dict[str, Any]]:
        if not self.rules.terms:
            return {}
        meanings: dict[str, dict[str, str]] = {term: {} for term in self.rules.terms}  # then by member
        await self.define(dict.fromkeys(self.members, Ground(task=self.task, terms=list(meanings))), meanings)
        near = {term: self.near_misses(versions) for term, versions in meanings.items()}
        unclear = {name: {t: near[t] for t in near if name in near[t]} for name in self.members}
        if again := {
            n: Ground(task=self.task, terms=list(own), near=own) for n, own in unclear.items() if own
        }:
            await self.define(again, meanings)
        return {term: self.entry(term, versions) for term, versions in meanings.items()}

    async def define(self, questions: Mapping[str, Ground], meanings: dict[str, dict[str, str]]) -> None:
        with self.rounds.next("ground") as found:
            for name, answer in (await self.put(questions, found)).items():
                for term, text in answer.definitions.items():
                    meanings[term][name] = text

    def near_misses(self, versions: Mapping[str, str]) -> dict[str, str]:
        """The definitions that are close to one in another cluster."""
        unclear = {
            name
            for ours, theirs in itertools.combinations(self.clusters(versions), 2)
            for pair in itertools.product(ours, theirs)
            if merging.NEAR <= self.rules.similarity.of(*(versions[name] for name in pair)) < merging.SAME
            for name in pair
        }
        return {name: text for name, text in versions.items() if name in unclear}

    def entry(self, term: str, versions: Mapping[str, str]) -> dict[str, Any]:
        variants = [{"definition": versions[by[0]], "support": by} for by in self.clusters(versions)]
        if len(variants) == 1 and len(versions) > 1:
            return {"agreed": True, **variants[0]}
        self.flag("disputed_term", term, list(versions))
        return {"agreed": False, "variants": variants}

    async def verify(self, clauses: Sequence[str]) -> list[dict[str, Any]]:
        if not clauses:
            return []
        with self.rounds.next("verify") as found:
            offers = await self.put(
                dict.fromkeys(self.members, Verify(task=self.task, clauses=clauses)), found
            )
        owners = merging.cover(
            {n: [c for known in o.knows for c in known.clauses] for n, o in offers.items()}
        )
        checks = merging.cover(
            {(n, check.text): check.clauses for n, o in offers.items() for check in o.checks}
        )
        entries = []
        for number, clause in enumerate(clauses, 1):
            checker, check = checks.get(number, (None, None))
            entries.append({"text": clause, "owner": owners.get(number), "check": check, "checker": checker})
            if number not in owners:
                self.flag("gap", clause, [])
            if number not in checks:
                self.flag("unverifiable", clause, [])
        return entries

    async def put(self, questions: Mapping[str, Question[A]], found: Findings) -> dict[str, A]:
        answers = await together({name: ask(self.members[name], q) for name, q in questions.items()})
        self.heard.setdefault(found[semconv.PROTOCOL_PHASE], set()).update(answers)
        found[semconv.PROTOCOL_MISSING] = len(questions) - len(answers)
        return answers

    def clusters(self, texts: Mapping[str, str]) -> list[list[str]]:
        return merging.clusters(texts, self.rules.similarity)

    def flag(self, kind: FlagKind, subject: str, members: list[str]) -> None:
        self.flags.append(Flag(kind=kind, subject=subject, members=members))
