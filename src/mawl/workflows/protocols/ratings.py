"""CONCORD's three questions."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, ClassVar

from pydantic import BeforeValidator, Field, ValidationError, ValidatorFunctionWrapHandler, WrapValidator

from mawl.workflows.protocols.members import TEXT, Answer, Question, Schema, Text, object_of

_RATING = {"type": "integer", "minimum": 0, "maximum": 100}


def _no_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("true and false are no numbers")
    return value


def _or_none(value: object, read: ValidatorFunctionWrapHandler) -> object:
    try:
        return read(value)
    except ValidationError:
        return None


Reason = Annotated[Text | None, WrapValidator(_or_none)]  # a poor one does not void the answer
Number = Annotated[float, Field(ge=0, le=100, allow_inf_nan=False), BeforeValidator(_no_boolean)]


class Scale(Answer):
    worst: Number
    ideal: Number


class Proposal(Answer):
    candidate: Text
    reason: Reason = None


class Rating(Answer):
    score: Number
    reason: Reason = None


@dataclass(frozen=True, kw_only=True)
class Anchor(Question[Scale]):
    """Rate the worst and the ideal outcome, which sets your scale."""

    worst: str
    ideal: str

    answer: ClassVar[type[Answer]] = Scale

    def schema(self) -> Schema:
        return object_of({"worst": _RATING, "ideal": _RATING})

    def wording(self) -> str:
        return (
            "Set your scale. Rate these two outcomes from 0 to 100, for your own part in the task. "
            f"The ideal must be higher.\nWorst: {self.worst}\nIdeal: {self.ideal}"
        )

    def accept(self, answer: Scale) -> Scale:
        if answer.ideal <= answer.worst:
            raise ValueError("ideal must be higher than worst")
        return answer


@dataclass(frozen=True, kw_only=True)
class Propose(Question[Proposal]):
    """Propose one candidate. In a repair round there is a `leader` to improve on."""

    options: Sequence[str] = ()  # if there are any, a candidate is one of them
    shape: str | None = None
    leader: str | None = None
    tried: Mapping[str, Mapping[str, float]] = field(default_factory=dict)  # each member's satisfaction
    reasons: Mapping[str, str] = field(default_factory=dict)  # each member's, for its rating of the leader

    answer: ClassVar[type[Answer]] = Proposal

    def schema(self) -> Schema:
        untried = [option for option in self.options if option not in self.tried]
        candidate = {**TEXT, "enum": untried} if untried else TEXT
        return object_of({"candidate": candidate, "reason": TEXT})

    def wording(self) -> str:
        if self.leader is None:
            lines = ["Propose one decision for the team, with your reason."]
        else:
            lines = [f"The leading candidate satisfies you least of all the team: {self.leader}"]
            lines += [f"{name} said of it: {reason}" for name, reason in self.reasons.items()]
            lines.append("The candidates so far, with each member's satisfaction from 0 to 1:")
            for candidate, scores in self.tried.items():
                lines.append(f"- {candidate} ({', '.join(f'{name} {s:.2f}' for name, s in scores.items())})")
            lines.append("Propose one new candidate that is better for you and that the others can accept.")
        if self.shape:
            lines.append(f"A candidate is: {self.shape}")
        return "\n".join(lines)

    def accept(self, answer: Proposal) -> Proposal:
        spellings = {known.casefold(): known for known in self.options or self.tried}
        if known := spellings.get(answer.candidate.casefold()):
            return answer.model_copy(update={"candidate": known})
        if self.options:
            raise ValueError(f"the candidate must be one of: {', '.join(self.options)}")
        return answer


@dataclass(frozen=True, kw_only=True)
class Rate(Question[Rating]):
    """Rate one candidate, on the scale that you set."""

    candidate: str
    reason: str | None  # its proposer's
    scale: Scale

    answer: ClassVar[type[Answer]] = Rating

    def schema(self) -> Schema:
        return object_of({"score": _RATING, "reason": TEXT})

    def wording(self) -> str:
        return (
            "Rate this candidate from 0 to 100, for your own part in the task, with your reason. "
            f"You rated the worst outcome {self.scale.worst:g} and the ideal one {self.scale.ideal:g}.\n"
            f"Candidate: {self.candidate}" + (f"\nProposed because: {self.reason}" if self.reason else "")
        )
