"""The prompt file, format 1. Its field descriptions make `docs/formats/prompt.md`."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Iterator
from functools import cached_property
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    WithJsonSchema,
    model_validator,
)

from mawl._internal.documents import Invalid
from mawl._internal.suggestions import nearest
from mawl._internal.syntax import Location
from mawl.policy.schema import Name
from mawl.prompts import inputs, versions
from mawl.prompts.template import NAME, Template, parse

TrustedKind = Literal["runtime", "security", "agent", "workflow", "task"]

_ID = r"\w[\w./-]{0,199}"
_SEAL = r"sha256:[0-9a-f]{64}(@\S+)?"


def _id(text: str) -> str:
    if not re.fullmatch(_ID, text):
        raise ValueError("an id has up to 200 letters, digits and _ . / -, and no spaces")
    return text


def _text(text: str) -> str:
    if not text.strip():
        raise ValueError("it is empty")
    return re.sub(r"\r\n?", "\n", text).lstrip("\ufeff").strip()


def _as_text(value: object) -> object:
    """So that `version: 1.0` is reported as a version that lacks a part, and not as a number."""
    return str(value) if isinstance(value, int | float) else value


Input = Annotated[
    dict[str, Any],
    BeforeValidator(inputs.schema_of),
    WithJsonSchema({"anyOf": [{"enum": list(inputs.TYPES)}, {"type": "object"}]}),
]


class Fault(NamedTuple):
    code: str
    at: Location
    message: str
    quote: str = ""  # the part of the template that it is about


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True)


class Actions(Section):
    """What a prompt asks a model to do. It grants nothing: a policy does."""

    tools: list[Name] = []
    """The tools that it asks the model to call."""
    delegates_to: list[Name] = []
    """The agents that it asks the model to delegate to."""


class Definition(Section):
    """A prompt, as its file has it."""

    format: Literal[1] = 1
    """The version of this file format."""
    id: Annotated[str, AfterValidator(_id)]
    """The same in all its versions."""
    version: Annotated[
        str, BeforeValidator(_as_text), WithJsonSchema({"type": "string", "pattern": f"^{versions.PATTERN}$"})
    ]
    """A semantic version, such as 1.0.0. Each version has a file of its own, under any name."""
    type: TrustedKind = "agent"
    """The layer that it fills when prompts are assembled."""
    owner: str | None = None
    """Who answers for it."""
    purpose: str | None = None
    """What it is for, in a line."""
    agents: list[Name] = []
    """The agents that it is written for."""
    known_risks: list[str] | None = None
    """How it is known to go wrong; [] if in no way."""
    inputs: dict[str, Input] = {}
    """Each variable's type or JSON Schema. One with no `default` is required."""
    expected_output: str | dict[str, Any] | None = None
    """What a good reply is, in words or as a JSON Schema. Replies are not checked against it."""
    allowed_actions: Actions = Actions()
    """What it asks a model to do. It grants nothing: a policy does."""
    recommended_capabilities: list[Name] = []
    """What an agent that is given it should be good for."""
    template: Annotated[str, AfterValidator(_text)]
    """The text, with `{{ name }}` for each variable. A backslash before the braces gives the braces
    themselves. A value that is no string is written as JSON, and a placeholder inside a value stays text."""
    seal: Annotated[str | None, Field(alias="hash")] = None
    """The content's hash and the version that it had then, as `mawl prompts seal` writes them. It covers the
    template and the variables' defaults, but not line endings, a byte-order mark or blank space around the
    template."""

    @model_validator(mode="before")
    @classmethod
    def _is_this_format(cls, data: Any) -> Any:
        """First, since another format's keys would otherwise be reported as typos."""
        written = data.get("format", 1) if isinstance(data, dict) else 1
        if isinstance(written, int | float) and written != 1:
            raise Invalid(f"this release of mawl reads prompts of format 1, not {written}", "format")
        return data

    @cached_property
    def parsed(self) -> Template:
        return parse(self.template)

    @cached_property
    def defaults(self) -> dict[str, Any]:
        return {name: schema["default"] for name, schema in self.inputs.items() if "default" in schema}

    @cached_property
    def hash(self) -> str:
        """Covers all that the file contributes to the rendered text: the template, and any defaults."""
        spelt = {name: inputs.spelt(value) for name, value in self.defaults.items()}
        content = f"{self.template}\0{json.dumps(spelt, sort_keys=True)}" if spelt else self.template
        return f"sha256:{hashlib.sha256(content.encode(errors='surrogatepass')).hexdigest()}"

    @property
    def reference(self) -> str:
        return f"{self.id}@{self.version}"

    @property
    def fresh_seal(self) -> str:
        return f"{self.hash}@{self.version}"

    def faults(self) -> Iterator[Fault]:
        """All that keeps it from being used."""
        if not versions.is_valid(self.version):
            message = f"{self.version[:40]!r} is no semantic version; write three numbers, as in 1.0.0"
            yield Fault("invalid-version", ("version",), message)
        for name in self.inputs:
            if not re.fullmatch(NAME, name):
                message = f"{name!r} cannot name a variable; use letters, digits and _"
                yield Fault("invalid-variable", ("inputs", name), message)
        for quote in self.parsed.broken:
            message = (
                f"{quote!r} is no placeholder; write {{{{ name }}}}, or \\{{{{ for the braces themselves"
            )
            yield Fault("invalid-placeholder", ("template",), message, quote)
        for name, quote in dict(zip(self.parsed.names[::-1], self.parsed.written[::-1], strict=True)).items():
            if name not in self.inputs:
                near = nearest(name, self.inputs)
                advice = f"did you mean {near!r}?" if near else "add it there"
                yield Fault(
                    "undeclared-variable", ("template",), f"{name!r} is not in inputs; {advice}", quote
                )
        yield from self._seal_faults()

    def _seal_faults(self) -> Iterator[Fault]:
        if self.seal is None:
            return
        content, _, version = self.seal.partition("@")
        if not re.fullmatch(_SEAL, self.seal):
            yield Fault("invalid-hash", ("hash",), "this is no hash; `mawl prompts seal` writes one")
        elif content != self.hash and version in ("", self.version):
            message = (
                f"the content of {self.id} has changed, and its version is still {self.version};"
                " raise the version, then run `mawl prompts seal`"
            )
            yield Fault("content-changed", ("hash",), message)
        elif content != self.hash:
            message = (
                f"the hash is that of {version}; run `mawl prompts seal` to write that of {self.version}"
            )
            yield Fault("stale-hash", ("hash",), message)
