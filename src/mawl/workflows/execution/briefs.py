"""`Brief`: the task and the data that an agent is given for one piece of work."""

from __future__ import annotations

from dataclasses import dataclass

from mawl import semconv
from mawl.gate.calls import Attributes
from mawl.prompts import Layer
from mawl.workflows.protocols.members import TEXT, object_of
from mawl.workflows.spec.inputs import as_text


@dataclass(frozen=True)
class Brief:
    """Only the workflow's author and mawl write `task`. All that a user, tool or model wrote is `given`."""

    task: str
    given: tuple[Layer, ...]
    phase: str
    round: int | None = None
    verbatim: bool = False  # its one given text is the task, as a model delegated it

    def then(self, phase: str, task: str, *more: Layer, round: int | None = None) -> Brief:
        """The brief for a later phase of this work, with more instructions and data."""
        return Brief(f"{self.task}\n\n{task}", (*self.given, *more), phase, round)

    @property
    def instruction(self) -> Layer:
        return Layer("task", self.task, self.phase)

    @property
    def recorded(self) -> object:
        """The task, as a span holds it and a rule sees it."""
        if self.verbatim:
            return {"task": self.given[0].text}
        given = [{"from": layer.source or layer.kind, "text": layer.text} for layer in self.given]
        return {"task": self.task, "given": given}

    @property
    def attributes(self) -> Attributes:
        return {
            semconv.WORKFLOW_PHASE: self.phase,
            **({semconv.WORKFLOW_ROUND: self.round} if self.round else {}),
        }


def said(source: str, words: object) -> Layer:
    """Wraps a model's output as untrusted data, even if this same agent wrote it."""
    return Layer("child", as_text(words), source)


VERDICT = object_of({"feedback": TEXT, "verdict": {"type": "string", "enum": ["accept", "revise"]}})
