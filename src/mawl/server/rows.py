"""What the index keeps of a scored run: its row in a list, and the terms that it is found by."""

from __future__ import annotations

import hashlib
import sqlite3
from collections import Counter
from collections.abc import Sequence
from typing import Literal

import msgspec
from msgspec import Struct

from mawl import semconv
from mawl.evaluation.results import SEVERITIES, Finding, RunResult, Severity
from mawl.report import phrases
from mawl.traces import Run
from mawl.traces.conversations import scope_value
from mawl.traces.filters import DENIED, facets_of, whose

State = Literal["running", "waiting", "completed", "failed", "blocked", "paused", "incomplete", "unscored"]
OPEN = ("running", "waiting")
ENDINGS = ("completed", "failed", "blocked", "paused", "incomplete")

# The terms that have an amount, and how many of the index's whole units make one of theirs.
SCORE, COST, SECONDS = "measured:score", "measured:cost", "measured:seconds"
UNITS = {SCORE: 10, COST: 10**9, SECONDS: 1000}
PROBLEM, THREAD, SCRIPTED = "problem:", "thread:", "scripted:true"

_NAME, _AGENTS = 160, 20
_LARGEST = 2**63 - 1  # one run's absurd number must not break the list of all


class Found(Struct):
    rule: str
    severity: Severity
    count: int


class Row(Struct, kw_only=True):
    """A run, in a bounded space. Its status is `unscored` if the evaluator failed on it."""

    id: str
    status: State = "unscored"
    service: str | None = None
    start_unix_nano: int
    seconds: float | None = None
    score: float | None = None
    measured: int = 0
    agents: list[str] = []
    findings: list[Found] = []  # the most severe first
    tokens: int | None = None
    cost_usd: float | None = None
    scripted: bool = False
    unsampled: bool = False
    denials: int = 0
    conversation: str | None = None
    user: str | None = None
    tenant: str | None = None

    @classmethod
    def of(cls, run: Run, result: RunResult, status: State) -> Row:
        found = Counter((finding.rule, finding.severity) for finding in result.findings)
        tokens = phrases.total_tokens(result.usage)
        return cls(
            id=result.id,
            status=status,
            service=result.service and brief(result.service),
            start_unix_nano=min(max(result.start_unix_nano, 0), _LARGEST),
            seconds=result.seconds,
            score=None if status in OPEN else result.score,
            measured=result.measured,
            agents=list(map(brief, result.agents[:_AGENTS])),
            findings=[Found(rule, severity, count) for (rule, severity), count in found.items()],
            tokens=tokens and min(tokens, _LARGEST),
            cost_usd=result.usage.cost_usd,
            scripted=result.scripted,
            unsampled=run.unsampled,
            denials=sum(step.outcome == "denied" for step in run.steps),
            conversation=result.conversation and brief(result.conversation),
            user=result.user and brief(result.user),
            tenant=result.tenant and brief(result.tenant),
        )

    def save(self, db: sqlite3.Connection, number: int, terms: list[str], faults: Sequence[Finding]) -> None:
        encode = msgspec.json.encode
        without_spans = [msgspec.structs.replace(fault, span_ids=[]) for fault in faults]
        kept = encode(self), encode(terms), encode(without_spans) if faults else None
        db.execute("DELETE FROM runs WHERE trace = ?", [number])  # REPLACE would fire no trigger for this
        db.execute(
            "INSERT INTO runs VALUES (?, ?, ?, ?, ?, ?)", (number, self.start_unix_nano, self.status, *kept)
        )

    def terms(self) -> dict[str, int]:
        """Those that follow from the row itself, each with its amount or 0."""
        names = [f"status:{self.status}", *(f"rule:{found.rule}" for found in self.findings)]
        names += [f"service:{self.service}"] if self.service else []
        names += [f"agent:{agent}" for agent in self.agents]
        names += [SCRIPTED] if self.scripted else []
        worst = max((SEVERITIES.index(found.severity) for found in self.findings), default=-1)
        if self.status == "failed" or (self.status == "incomplete" and not self.unsampled):  # it crashed
            worst = max(worst, SEVERITIES.index("error"))
        names += [f"severity:{severity}" for severity in SEVERITIES[: worst + 1]]
        terms = dict.fromkeys(names, 0)
        for name, amount in (SCORE, self.score), (COST, self.cost_usd), (SECONDS, self.seconds):
            if amount is not None and 0 <= amount * UNITS[name] <= _LARGEST:
                terms[name] = round(amount * UNITS[name])
        return terms


def brief(name: str) -> str:
    """A name from a trace, printable and bounded. Names that differ still do. A brief one is unchanged."""
    if len(name) <= _NAME and phrases.clean(name).strip() == name:
        return name
    return f"{phrases.clean(name, _NAME - 10).strip()} #{_digest(name)[:8]}".strip()


def term(name: str, value: str) -> str:
    return f"{name}:{brief(value)}"


DENIALS = term(*DENIED)


def terms_of(run: Run) -> list[str]:
    return [*(term(*facet) for facet in facets_of(run)), *_threads(run)]


def problem_key(rule: str, agent: str | None, subject: str | None) -> str:
    """Names a problem in an address."""
    parts = (part.replace("\\", "\\\\").replace("/", "\\/") for part in (rule, agent or "", subject or ""))
    return brief("/".join(parts))


def _threads(run: Run) -> list[str]:
    """Runs that share one of these terms are turns of one conversation.

    An id is unique only within its tenant and its framework's namespace. One person's turns belong together
    though the namespace has changed, as it may at a restart. A replay is no turn.
    """
    first = next((step for step in run.steps if scope_value(step.attributes, "conversation")), None)
    if first is None or any(semconv.REPLAY_OF in step.attributes for step in run.steps):
        return []
    scope, namespace = whose(run), first.attributes.get(semconv.CONVERSATION_KEY)
    shared = scope_value(first.attributes, "conversation"), scope["tenant"]
    owners = [("namespace", namespace), *([("user", scope["user"])] if namespace and scope["user"] else [])]
    return [THREAD + _digest(repr((shared, owner))) for owner in owners]


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:24]
