"""The result of a replay: what was served, run and refused, and what differed."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from typing import Any

from mawl.replay.records import CallData, title
from mawl.report.phrases import clean

_LISTED = 20


@dataclass(frozen=True)
class Replayed:
    """A call, of the recording or of the replay."""

    kind: str  # agent, tool, model or mcp
    name: str
    agents: tuple[str, ...]  # its chain, outermost first
    title: str
    why: str = ""

    @classmethod
    def of(cls, call: CallData, why: str = "") -> Replayed:
        return cls(call.kind, call.name, call.agents, title(call), why)

    def __str__(self) -> str:
        return f"{self.title}: {clean(self.why)}" if self.why else self.title


@dataclass(frozen=True)
class Difference:
    """One way in which a replay differs from its recording."""

    message: str
    diff: str = ""  # unified, of the expected against the actual

    def __str__(self) -> str:
        return f"{clean(self.message)}\n{self.diff}".rstrip()


@dataclass
class Replay:
    """A replay's result. It fills in as the replay goes, and is complete once the `with` block has ended."""

    mode: str
    recorded: list[str]  # the ids of the runs that were replayed
    traces: list[str] = field(default_factory=list)  # the ids of those that the replay made
    served: list[Replayed] = field(default_factory=list)  # recorded errors and denials too
    ran: list[Replayed] = field(default_factory=list)  # tools and models that really ran
    refused: list[Replayed] = field(default_factory=list)  # calls with no recording
    unused: list[Replayed] = field(default_factory=list)
    changes: list[Difference] = field(default_factory=list)  # live results and decisions that differ
    divergence: Difference | None = None  # what stopped it
    notes: list[str] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        # A live model is free to leave a call out.
        return not (
            self.divergence or self.refused or self.changes or (self.unused and self.mode != "model-rerun")
        )

    def as_json(self) -> dict[str, Any]:
        return {"schema": 1, "ok": self.ok, **asdict(self)}

    def __str__(self) -> str:
        return "\n".join(self._lines())

    def _lines(self) -> Iterator[str]:
        runs = self.recorded[0][:8] + (f" and {len(self.recorded) - 1} more" if self.recorded[1:] else "")
        yield (
            f"The {self.mode} replay of {runs} {'held' if self.ok else 'diverged'}: "
            f"{len(self.served)} served, {len(self.ran)} ran, "
            f"{len(self.refused)} refused, {len(self.unused)} unused."
        )
        for difference in [*self.changes, *filter(None, [self.divergence])]:
            yield f"\n{difference}"
        tools = [call for call in self.ran if call.kind != "model"]
        for heading, calls in ("Ran", tools), ("Refused", self.refused), ("Unused recordings", self.unused):
            if calls:
                yield f"\n{heading}:"
                yield from (f"  {call}" for call in calls[:_LISTED])
                yield from [f"  ... and {len(calls) - _LISTED} more"] if calls[_LISTED:] else []
        for note in self.notes:
            yield "\n" + textwrap.fill(clean(note), 110, break_on_hyphens=False)


class Diverged(AssertionError):
    """The app did not do what was recorded. The message has the diff, and `replay` the details."""

    def __init__(self, replay: Replay) -> None:
        super().__init__(replay)
        self.replay = replay
