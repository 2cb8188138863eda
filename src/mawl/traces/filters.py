"""Picks runs by whom they were for, what they called and when."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from mawl.traces.conversations import ATTRIBUTES, scope_value
from mawl.traces.model import Run

Facet = tuple[str, str]  # a filter's name, and a value
DENIED: Facet = "denied", "true"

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

    @property
    def facets(self) -> set[Facet]:
        """Those that a run must have, apart from its `rule`."""
        named = {(name, getattr(self, name)) for name in (*ATTRIBUTES, "agent", "tool")}
        return {facet for facet in named if facet[1] is not None} | ({DENIED} if self.denied else set())

    def matches(self, run: Run) -> bool:
        """Apart from its `rule`."""
        in_time = (self.since or 0) <= run.start <= (run.start if self.until is None else self.until)
        return in_time and (not (wanted := self.facets) or wanted <= facets_of(run))

    def has_rule(self, run: Run) -> bool:
        return ("rule", self.rule) in facets_of(run)


def facets_of(run: Run) -> set[Facet]:
    """All that a filter can find a run by. `mawl runs` tests these, and `mawl serve` indexes them."""
    facets = {("agent", link.target) for link in run.delegations}  # one that was refused never started
    for step in run.steps:
        if step.kind in ("agent", "tool"):
            facets.add((step.kind, step.name))
        if step.ruling and step.ruling.rule:
            facets.add(("rule", step.ruling.rule))
        if step.outcome == "denied":
            facets.add(DENIED)
        if not step.attributes.keys().isdisjoint(_KEYS):
            scoped = ((name, scope_value(step.attributes, name)) for name in ATTRIBUTES)
            facets.update((name, value) for name, value in scoped if value is not None)
    return facets


def whose(run: Run) -> dict[str, Any]:
    """The conversation, user and tenant of a run's first step that has any."""
    attributes = next((s.attributes for s in run.steps if not s.attributes.keys().isdisjoint(_KEYS)), None)
    return {name: scope_value(attributes, name) for name in ATTRIBUTES} if attributes else {}
