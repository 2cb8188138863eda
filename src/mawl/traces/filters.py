"""Picks runs by whom they were for, what they called and when."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from mawl.traces.conversations import ATTRIBUTES, scope_value
from mawl.traces.model import Run

_KEYS = tuple(key for keys in ATTRIBUTES.values() for key in keys)


@dataclass(frozen=True)
class RunFilter:
    """A run must meet all that is given. Times are in nanoseconds since the epoch, and are of its start."""

    user: str | None = None
    tenant: str | None = None
    conversation: str | None = None
    agent: str | None = None
    tool: str | None = None
    rule: str | None = None  # of a policy; a finding's is for the caller to check, since that takes scoring
    denied: bool = False
    since: int | None = None
    until: int | None = None

    @property
    def ids(self) -> list[str]:
        """The values that a matching run's spans must have as they are."""
        return [value for name in ATTRIBUTES if (value := getattr(self, name)) is not None]

    def matches(self, run: Run) -> bool:
        """Apart from its `rule`."""
        scoped = ((name, getattr(self, name)) for name in ATTRIBUTES)
        called = ("agent", self.agent), ("tool", self.tool)
        return (
            (self.since or 0) <= run.start <= (run.start if self.until is None else self.until)
            and all(value is None or value in _values(run, name) for name, value in scoped)
            and all(name is None or (kind, name) in _calls(run) for kind, name in called)
            and (not self.denied or any(step.outcome == "denied" for step in run.steps))
        )

    def has_rule(self, run: Run) -> bool:
        return any(step.ruling and step.ruling.rule == self.rule for step in run.steps)


def whose(run: Run) -> dict[str, Any]:
    """The conversation, user and tenant of a run's first step that has any."""
    attributes = next((s.attributes for s in run.steps if not s.attributes.keys().isdisjoint(_KEYS)), None)
    return {name: scope_value(attributes, name) for name in ATTRIBUTES} if attributes else {}


def _values(run: Run, name: str) -> Iterator[str | None]:
    return (scope_value(step.attributes, name) for step in run.steps)


def _calls(run: Run) -> Iterator[tuple[str, str]]:
    yield from ((step.kind, step.name) for step in run.steps)
    yield from (("agent", link.target) for link in run.delegations)  # one that was refused never started
