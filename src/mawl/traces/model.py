"""Runs and their steps, which every dialect is read into. `None` means that the spans do not say."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from msgspec import Struct

from mawl import semconv
from mawl.usage import Usage as Billed

StepKind = Literal["workflow", "agent", "tool", "model", "mcp"]
Mode = Literal["return_to_caller", "pass_control"]
Outcome = Literal["ok", "failed", "denied", "interrupted", "cancelled"]
Status = Literal["completed", "failed", "blocked", "incomplete"]


class Ruling(Struct, frozen=True):
    """A policy decision, as a span recorded it."""

    verdict: str
    enforced: bool
    rule: str | None = None
    reason: str | None = None
    policy: str | None = None
    approval: str | None = None


class Usage(Struct):
    """One model call's tokens. Cached and reasoning tokens are parts of the first two, not additions."""

    input_tokens: int | None = None
    output_tokens: int | None = None
    cache_read_tokens: int | None = None
    cost_usd: float | None = None  # only if the span reports one
    details: dict[str, Any] | None = None  # whatever else has a price, such as `cache_write_tokens`

    def billed(self) -> Billed:
        """As the gate would charge it."""
        totals = Billed(self.input_tokens, self.output_tokens, self.cache_read_tokens)
        return totals._replace(**self.details) if self.details else totals


class Step(Struct, eq=False, kw_only=True):
    """One real call, however many spans describe it."""

    kind: StepKind
    name: str  # of the workflow, agent, tool or model; an MCP request that is no tool call has its method
    span_id: str
    start: int  # nanoseconds since the epoch
    end: int
    outcome: Outcome = "ok"
    error: str | None = None  # its type
    error_message: str | None = None
    parent: Step | None = None  # the nearest enclosing step
    children: list[Step] = []  # in order of starting
    agent: Step | None = None  # the agent run that made this call
    delegation: Delegation | None = None  # on a tool that delegates, and on the agent run it led to
    plumbing: bool = False  # a framework's own tool, such as `final_answer`, or an MCP handshake
    input: Any = None  # a tool's arguments, an agent's task, a model's messages; parsed if it was JSON
    output: Any = None
    # Equal keys mean equal values: a digest, or canonical content that holds no redaction or cut.
    input_key: str | None = None
    output_key: str | None = None
    input_size: int | None = None
    output_size: int | None = None
    call_id: str | None = None
    usage: Usage | None = None
    provider: str | None = None
    offered: tuple[str, ...] | None = None  # the tools that a model call could choose from
    ruling: Ruling | None = None
    attributes: Mapping[str, Any] = {}  # of its main span; the `mawl.*` ones are read from here
    events: Sequence[tuple[str, Mapping[str, Any]]] = ()
    other_spans: tuple[str, ...] = ()  # ids of the other spans that describe this call
    inferred: bool = False  # an agent run with no span of its own; `span_id` is that of the span around it

    @property
    def is_turn(self) -> bool:
        """Whether a model was asked for a reply, and not for embeddings."""
        return self.kind == "model" and self.attributes.get(semconv.OPERATION) != semconv.EMBEDDINGS


class Delegation(Struct, eq=False, kw_only=True):
    """One agent passing work to another. A refused one has a `via` or a denied `child`."""

    source: str
    target: str
    mode: Mode
    span_id: str
    caller: Step | None = None  # the delegating agent run
    via: Step | None = None  # the tool call that asked for it
    child: Step | None = None  # the delegate's agent run
    depth: int = 1  # a hand-back returns to the depth that its target had
    refused: bool = False

    @property
    def in_protocol(self) -> bool:
        """Whether it is a question in a protocol's round: code chose to ask it, and code reads the answer."""
        around = self.child and self.child.parent
        return around is not None and around.kind == "workflow" and semconv.PROTOCOL_NAME in around.attributes


class Run(Struct, eq=False, kw_only=True):
    """One trace."""

    id: str
    status: Status
    steps: list[Step]  # in order of starting
    delegations: list[Delegation]  # in order of starting
    span_count: int
    missing_parents: list[str] = []  # ids of the spans whose parent is not in the trace
    missing_children: dict[str, int] = {}  # by a span's id, how many of the calls that it counted are not
    lost_spans: bool = False  # it lacks a child, or a parent that is not just the service that started it
    unsampled: bool = False  # the sampler dropped it, and mawl wrote only its denials and approvals
    service: str | None = None
    dialects: list[str] = []
    start: int = 0  # of its first span, whether or not that is a step
    end: int = 0
