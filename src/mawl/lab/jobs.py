"""The messages between a lab and its workers: the request for one run, and its outcome."""

from __future__ import annotations

from typing import Any, Literal

from msgspec import Struct

from mawl.policy.globs import covers

INLINE = "inline"  # the name of an overlay that has neither a file nor a name

Limit = Literal["time", "output"]


class Change(Struct, frozen=True):
    """What an overlay does to the calls of the agents, or to the tools, that `pattern` matches."""

    overlay: str
    kind: Literal["instructions", "model", "results", "faults", "approve"]
    pattern: str
    value: Any

    def replaces(self, earlier: Change) -> bool:
        """Instructions and faults add up. Of the others, the later wins."""
        covered = self.kind == earlier.kind and covers(self.pattern, earlier.pattern)
        return covered and self.kind not in ("instructions", "faults")

    def __str__(self) -> str:
        what = {
            "approve": "the answer to approvals",
            "instructions": f"the instructions for {self.pattern}",
            "model": f"the model {self.value}{'' if self.pattern == '*' else f' for {self.pattern}'}",
            "results": f"the result for {self.pattern}",
        }.get(self.kind) or f"the {self.value['kind']} fault for {self.pattern}"
        return what if self.overlay == INLINE else f"{what} (from {self.overlay})"


class RunInputs(Struct, frozen=True, kw_only=True):
    """Everything that is known to affect a run before it starts. All of it is in the cache key."""

    command: list[str]
    is_workflow: bool
    env: dict[str, str]
    stdin: str
    item: str  # JSON, without the ground truth
    repetition: int
    seed: int
    patches: list[dict[str, Any]]
    policies: list[dict[str, Any]]
    changes: list[Change]
    files: dict[str, str | None]  # the digests of those that the experiment lists


class RunRequest(Struct, frozen=True):
    """A run's inputs, with its working folder and timeout."""

    inputs: RunInputs
    cwd: str
    timeout: float
    unread: list[str]  # the lab's own files and folders, which no run is taken to depend on unseen


class RunOutcome(Struct, kw_only=True):
    """How a run ended and what it depended on. The cache stores it as JSON."""

    exit_code: int  # 128 + N after signal N
    exceeded: Limit | None
    timeout: float
    seconds: float
    stdout: str
    stderr: str
    reads: dict[str, str | None]  # the digest of each file, from the working folder; None if it was missing
    libraries: dict[str, str]  # by top-level module: its distributions and their versions
    applied: list[int]  # which of the inputs' changes took effect
    unapplied: dict[int, str]  # which matched a call and could not take effect, and why
    wrote_too_much: bool = False  # so that its files were not kept

    @property
    def failure(self) -> str | None:
        if self.exceeded == "time":
            return f"stopped after {self.timeout:g} s"
        if self.exceeded:
            return "stopped for printing too much"
        last = self.stderr.strip().rpartition("\n")[2].strip()[:300]
        return f"exit {self.exit_code}{f': {last}' if last else ''}" if self.exit_code else None
