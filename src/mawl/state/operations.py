"""The records by which people steer running apps: stops, and calls that wait for approval."""

from __future__ import annotations

from typing import NamedTuple

import msgspec


class Stop(NamedTuple):
    id: str  # a digest of its filters
    names: dict[str, str]  # patterns for the agent and the tool
    digests: dict[str, bytes]  # of the conversation, the user and the tenant
    reason: str
    by: str
    since: float


class TargetSource(NamedTuple):
    """A value that says whom or what a call acts on, and where it came from."""

    argument: str
    value: str
    places: tuple[str, ...]  # such as "the user" or "the result of read_email"; none if it was not met before
    trusted: bool  # by some rule's sources


class HeldCall(NamedTuple):
    """A call that waits for approval. Its content is redacted, and is not to be trusted."""

    id: str
    agent: str
    chain: tuple[str, ...]  # from the root agent down to this one
    kind: str  # tool, delegate, model or mcp
    name: str
    arguments: str  # a JSON object
    rule: str | None
    reason: str | None
    scope: str  # a JSON object
    trace_id: str | None
    sources: tuple[TargetSource, ...] | None  # None if no rule has them followed
    since: float
    until: float


class Waiter(msgspec.Struct):
    """One process's held calls."""

    alive_until: float = 0.0
    times: dict[str, tuple[float, float]] = {}  # of each unanswered call: since and until when it waits
    answers: dict[str, tuple[bool, str]] = {}  # whether each was approved, and by whom
