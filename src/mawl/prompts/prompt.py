"""`Prompt`: a validated prompt that can be rendered."""

from __future__ import annotations

from typing import Self

from pydantic import model_validator

from mawl._internal.documents import Invalid
from mawl._internal.suggestions import nearest
from mawl.errors import PromptError
from mawl.gate import prompts
from mawl.prompts import inputs
from mawl.prompts.assembly import Layer, defused
from mawl.prompts.schema import Definition


class Prompt(Definition):
    """One version of a prompt. `load` reads them from files, and the file's keys build one in code."""

    @model_validator(mode="after")
    def _has_no_fault(self) -> Self:
        for fault in self.faults():
            raise Invalid(fault.message, *fault.at)
        return self

    def render(self, /, **variables: object) -> str:
        """The text to hand to a framework. Model spans whose input holds it will name this prompt."""
        values = self._values(variables)
        return self._noted(self.parsed.fill(values), values)

    def layer(self, /, **variables: object) -> Layer:
        """The rendered text as a layer to `assemble`, with this prompt as its source."""
        values = self._values(variables)
        return Layer(self.type, self._noted(defused(self.parsed.fill(values)), values), self.reference)

    def _noted(self, text: str, values: dict[str, str]) -> str:
        identity = prompts.Identity(self.id, self.version, self.hash, self.type == "agent")
        prompts.rendered.keep(identity, text, max(self.parsed.literals, key=len), values.values())
        return text

    def _values(self, variables: dict[str, object]) -> dict[str, str]:
        given = self.defaults | variables
        problems = [self._unknown(name) for name in variables if name not in self.inputs]
        values = {}
        for name, schema in self.inputs.items():
            if name not in given:
                problems.append(f"{name!r} is missing")
                continue
            try:
                value = inputs.plain(given[name])
            except (TypeError, ValueError, RecursionError) as error:
                problems.append(f"{name!r} cannot be written as text: {error}")
                continue
            if problem := inputs.mismatch(schema, value):
                problems.append(f"{name!r} {problem}")
            elif name in self.parsed.names:
                values[name] = inputs.spelt(value)
        if problems:
            raise PromptError(f"prompt {self.reference}: {'; '.join(problems)}")
        return values

    def _unknown(self, name: str) -> str:
        near = nearest(name, self.inputs)
        return f"{name!r} is not among its inputs" + (f" (did you mean {near!r}?)" if near else "")
