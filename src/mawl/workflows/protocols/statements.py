"""ACCORD's four questions."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, ClassVar, Literal, get_args

from pydantic import BeforeValidator, Field, StrictInt

from mawl.workflows.protocols.members import TEXT, Answer, Question, Schema, Text, list_of, object_of

Kind = Literal["objective", "constraint", "assumption", "sub-goal", "deliverable"]
MOST_STATEMENTS, MOST_KNOWN, MOST_CHECKS, MOST_LISTED = 6, 3, 2, 10


def _first(count: int) -> BeforeValidator:
    return BeforeValidator(lambda items: items[:count] if isinstance(items, list | tuple) else items)


class Introduction(Answer):
    role: Text
    capabilities: Annotated[list[Text], _first(MOST_LISTED)] = Field([])
    access: Annotated[list[Text], _first(MOST_LISTED)] = Field([])


class Statement(Answer):
    kind: Annotated[Kind, BeforeValidator(lambda kind: str(kind).lower().replace("_", "-"))]
    text: Text


class Statements(Answer):
    statements: Annotated[list[Statement], Field(min_length=1), _first(MOST_STATEMENTS)]


class Definitions(Answer):
    definitions: dict[str, Text]


class Offer(Answer):
    text: Text
    clauses: list[StrictInt]  # the numbers, from 1, of those that it bears on


class Offers(Answer):
    knows: Annotated[list[Offer], _first(MOST_KNOWN)]
    checks: Annotated[list[Offer], _first(MOST_CHECKS)]


@dataclass(frozen=True, kw_only=True)
class Convene(Question[Introduction]):
    """Say what your role is, what you can do and what you have access to."""

    answer: ClassVar[type[Answer]] = Introduction

    def schema(self) -> Schema:
        texts = list_of(TEXT, MOST_LISTED)
        return object_of({"role": TEXT, "capabilities": texts, "access": texts})

    def wording(self) -> str:
        return "Introduce yourself: your role in a few words, what you can do, and what data you can reach."


@dataclass(frozen=True, kw_only=True)
class Frame(Question[Statements]):
    """Say what the problem is. After the first round, `so_far` has what was said and who supports it."""

    action: str | None = None
    so_far: Mapping[Statement, Sequence[str]] = field(default_factory=dict)

    answer: ClassVar[type[Answer]] = Statements

    def schema(self) -> Schema:
        statement = object_of({"kind": {**TEXT, "enum": get_args(Kind)}, "text": TEXT})
        return object_of({"statements": list_of(statement, MOST_STATEMENTS, least=1)})

    def wording(self) -> str:
        lines = [f"Frame the problem in at most {MOST_STATEMENTS} short statements."]
        if self.action:
            lines.append(f"The team will act with the tool {self.action}.")
        if self.so_far:
            lines.append(
                "This is what the team has said. Repeat what you agree with, and drop what you do not:"
            )
            lines += [f"- {said.kind}: {said.text} ({', '.join(by)})" for said, by in self.so_far.items()]
        return "\n".join(lines)


@dataclass(frozen=True, kw_only=True)
class Ground(Question[Definitions]):
    """Define each term. In the clarifying round, `near` has the definitions that nearly match."""

    terms: Sequence[str]
    near: Mapping[str, Mapping[str, str]] = field(default_factory=dict)  # by term, then by member

    answer: ClassVar[type[Answer]] = Definitions

    def schema(self) -> Schema:
        return object_of({"definitions": object_of(dict.fromkeys(self.terms, TEXT))})

    def wording(self) -> str:
        lines = [f"Define each of these terms in one sentence, as you use it: {', '.join(self.terms)}"]
        if self.near:
            lines.append("These definitions are close. Use the same words only if you mean the same:")
            for term, versions in self.near.items():
                lines += [f"- {term}, for {name}: {text}" for name, text in versions.items()]
        return "\n".join(lines)

    def accept(self, answer: Definitions) -> Definitions:
        given = {term.strip().casefold(): text for term, text in answer.definitions.items()}
        if lacking := [term for term in self.terms if term.casefold() not in given]:
            raise ValueError(f"it does not define {', '.join(lacking)}")
        return Definitions(definitions={term: given[term.casefold()] for term in self.terms})


@dataclass(frozen=True, kw_only=True)
class Verify(Question[Offers]):
    """Say what you know, and what you can check, of the frame's clauses. They are numbered from 1."""

    clauses: Sequence[str]

    answer: ClassVar[type[Answer]] = Offers

    def schema(self) -> Schema:
        number = {"type": "integer", "minimum": 1, "maximum": len(self.clauses)}
        offer = object_of({"text": TEXT, "clauses": list_of(number, len(self.clauses))})
        return object_of({"knows": list_of(offer, MOST_KNOWN), "checks": list_of(offer, MOST_CHECKS)})

    def wording(self) -> str:
        numbered = "\n".join(f"{number}. {clause}" for number, clause in enumerate(self.clauses, 1))
        return (
            f"The team has framed the problem in these clauses:\n{numbered}\n"
            f"Name up to {MOST_KNOWN} things that you know and {MOST_CHECKS} checks that you can make. "
            "With each, give the numbers of the clauses that it bears on."
        )

    def accept(self, answer: Offers) -> Offers:
        for offer in (*answer.knows, *answer.checks):
            if wrong := [number for number in offer.clauses if not 1 <= number <= len(self.clauses)]:
                raise ValueError(f"there is no clause {wrong[0]}")
        return answer
