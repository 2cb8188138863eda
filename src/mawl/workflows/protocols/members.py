"""Puts a protocol's questions to its members, and parses their answers."""

from __future__ import annotations

import asyncio
import inspect
import itertools
import json
import re
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Annotated, Any, ClassVar, Generic, TypeVar

from pydantic import AfterValidator, BaseModel, ConfigDict, StringConstraints, ValidationError

LONGEST_TEXT = 500  # what one member says is repeated to all the others, round after round
_OBJECT_START = re.compile(r'\{\s*"')
_MOST_STARTS = 200  # each is parsed to its end, so a reply of nothing else would take quadratic time

T = TypeVar("T")
Text = Annotated[
    str,
    StringConstraints(strip_whitespace=True, min_length=1),
    AfterValidator(lambda text: " ".join(text.split())[:LONGEST_TEXT]),
]
Schema = dict[str, Any]
TEXT: Schema = {"type": "string"}


def object_of(properties: Mapping[str, Schema]) -> Schema:
    return {"type": "object", "properties": properties, "required": list(properties)}


def list_of(items: Schema, most: int, least: int = 0) -> Schema:
    return {"type": "array", "items": items, "maxItems": most, **({"minItems": least} if least else {})}


class Answer(BaseModel):
    model_config = ConfigDict(frozen=True)


A = TypeVar("A", bound=Answer)


@dataclass(frozen=True, kw_only=True)
class Question(ABC, Generic[A]):
    """A function reads its fields, and a model its `prompt()`."""

    task: str
    correction: str | None = None  # on the one retry: what was wrong with the first answer

    answer: ClassVar[type[Answer]]

    def prompt(self) -> str:
        again = f"Your last reply could not be used: {self.correction}." if self.correction else ""
        # No example of an answer: a model that copied it would seem to have given a rating.
        reply = f"Reply with one JSON object that fits this schema.\nJSON Schema: {json.dumps(self.schema())}"
        return "\n\n".join(filter(None, [f"Your team's task:\n{self.task}", self.wording(), again, reply]))

    @abstractmethod
    def wording(self) -> str: ...

    @abstractmethod
    def schema(self) -> Schema: ...

    def accept(self, answer: A) -> A:
        """Raise `ValueError` if an answer of the right shape does not answer this question."""
        return answer

    def read(self, reply: object) -> A:
        """The answer in a reply, or a `ValueError` that says why there is none."""
        found = _objects_in(reply) if isinstance(reply, str) else [reply]
        answers: list[A] = []
        problem = "it holds no JSON object"
        for candidate in found:
            try:
                answers.append(self.accept(self.answer.model_validate(candidate)))  # type: ignore[arg-type]
            except ValidationError as failure:
                details = failure.errors()[0]
                problem = f"{'.'.join(map(str, details['loc'])) or 'the reply'}: {details['msg']}"
            except ValueError as failure:
                problem = str(failure)
        if not answers:
            raise ValueError(problem)
        if any(other != answers[0] for other in answers):
            raise ValueError("it holds several answers that differ")
        return answers[0]


Member = Callable[[Question[Any]], object]
"""Sync or async. It returns a mapping that fits the question's `schema()`, or text that holds one as JSON."""


async def ask(member: Member, question: Question[A]) -> A | None:
    """`None` if the member answers out of format twice."""
    for _ in range(2):
        reply = member(question)
        reply = await reply if inspect.isawaitable(reply) else reply
        try:
            return question.read(reply)
        except ValueError as problem:
            question = replace(question, correction=str(problem))
    return None


async def together(work: Mapping[str, Awaitable[T | None]]) -> dict[str, T]:
    """What each member's work came to, in the members' order, without those that came to nothing."""
    tasks = {name: asyncio.ensure_future(job) for name, job in work.items()}
    try:
        await asyncio.gather(*tasks.values())
    finally:  # not a TaskGroup, which would hide a denial inside an ExceptionGroup
        for task in tasks.values():
            task.cancel()
        await asyncio.gather(*tasks.values(), return_exceptions=True)
    return {name: result for name, task in tasks.items() if (result := task.result()) is not None}


def _objects_in(text: str) -> list[object]:
    """Models put prose and code fences around their JSON, and some think aloud before it."""
    text = text.rpartition("</think>")[2].partition("<think>")[0]
    found, end, decoder = [], 0, json.JSONDecoder(strict=False)
    for start in itertools.islice(_OBJECT_START.finditer(text), _MOST_STARTS):
        if start.start() >= end:
            with suppress(ValueError, RecursionError):
                value, end = decoder.raw_decode(text, start.start())
                found.append(value)
    return found
