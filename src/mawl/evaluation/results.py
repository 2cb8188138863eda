"""What an evaluation returns. Encoded as JSON, these types are the report; `None` means unknown."""

from __future__ import annotations

from typing import Literal

from msgspec import Struct, field

from mawl.traces.model import Mode, Status

SCHEMA = 1  # rises when a field of the report goes or changes its meaning
SCORING = 2  # rises when a formula changes

Severity = Literal["info", "warning", "error", "critical"]
SEVERITIES: tuple[Severity, ...] = ("info", "warning", "error", "critical")


class Finding(Struct, gc=False):
    """Something that went wrong, the spans that show it, and what to do."""

    rule: str
    severity: Severity
    agent: str | None
    message: str
    advice: str
    span_ids: list[str]
    count: int = 1  # how often it happened
    subject: str | None = None  # the tool, delegate or model that it is about


class Dimension(Struct, frozen=True, gc=False):
    """A score from 0 to 100 and what it rests on; without a score, what is missing."""

    score: float | None
    evidence: str


class Edge(Struct, gc=False):
    """One delegation or hand-off."""

    source: str = field(name="from")
    target: str = field(name="to")
    mode: Mode
    span_id: str
    refused: bool = False


class Usage(Struct, gc=False):
    model_calls: int = 0
    input_tokens: int | None = None
    output_tokens: int | None = None
    cost_usd: float | None = None


class AgentUsage(Struct, gc=False):
    """What one agent's own calls took, over all its runs. Its delegates have their own entries."""

    model_calls: int = 0
    tool_calls: int = 0
    input_tokens: int | None = None
    output_tokens: int | None = None
    cost_usd: float | None = None
    seconds: float = 0.0
    critical_seconds: float = 0.0  # the part of `seconds` that the whole run waited for


class Counts(Struct, gc=False):
    """The shape of a run, as `compare` sets it against another."""

    depth: int
    denials: int
    failures: int
    retries: int
    context_bytes: int | None  # given to delegates
    tools_offered: int | None  # summed over agents


class PromptUse(Struct, frozen=True, gc=False):
    """A prompt that an agent's model was given."""

    name: str
    version: str | None
    hash: str | None


class Opinion(Struct, gc=False):
    """A model's rating on one criterion."""

    score: float | None
    explanation: str


class Judgement(Struct, gc=False):
    """What the model judge made of a run. It is no part of the score."""

    model: str
    rubric: int
    criteria: dict[str, Opinion] = {}
    error: str | None = None


class RunResult(Struct, kw_only=True, gc=False):
    """The evaluation of one trace."""

    id: str
    status: Status
    score: float | None
    measured: int  # how many dimensions have a score
    capped_by: str | None  # what holds the score below the dimensions' mean
    service: str | None
    start_unix_nano: int
    seconds: float
    agents: list[str]
    delegations: list[Edge]
    tool_calls: dict[str, int]
    usage: Usage
    by_agent: dict[str, AgentUsage]
    critical_path: list[str]  # span ids, in order
    counts: Counts
    decisions: dict[str, int]  # as the spans record them
    policy_check: dict[str, int] | None  # as the policy given to the evaluator would make them
    dimensions: dict[str, Dimension]
    findings: list[Finding]
    judge: Judgement | None = None
    prompts: dict[str, list[PromptUse]] = {}  # by agent
    scripted: bool = False  # a script answered at least one of its model calls
    failure: Finding | None = None  # where a failed run's error began
    missing: str | None = None  # what its trace is known to lack
    conversation: str | None = None
    user: str | None = None
    tenant: str | None = None


class Summary(Struct):
    runs: int = 0
    spans: int = 0
    skipped_spans: int = 0
    unscored_runs: int = 0
    mean_score: float | None = None
    findings: dict[str, int] = {}  # by rule
    problems: list[str] = []  # input that could not be read
    scripted_runs: int = 0
    incomplete_runs: int = 0  # whose traces are known to lack spans
    incomplete: list[str] = []  # the first 100 of them: where each is, and what it lacks


class Report(Struct, kw_only=True):
    """The evaluation of every run in some traces."""

    schema: int = SCHEMA
    scoring: int = SCORING
    summary: Summary
    runs: list[RunResult]
