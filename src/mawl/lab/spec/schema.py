"""Experiment and overlay files, format version 1. `docs/labs.md` is their reference."""

from __future__ import annotations

import re
import shlex
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, field_validator, model_validator

from mawl._internal.documents import Invalid, version_check, whole
from mawl._internal.syntax import Spelt
from mawl.policy.schema import Amount, Name, Policy, Section
from mawl.testing.faults import Fault

_SHELL = frozenset({"|", "||", "&", "&&", ";", "<", ">", ">>", "2>", "2>&1"})
_CURLY = ("\u2018", "\u201c", "\u201e", "\u00ab")


def _label(text: str) -> str:
    if "/" in text:
        raise Invalid(f"the name {text!r} cannot hold /, which separates the parts of a cell's name")
    return text


def _environment(env: dict[str, str | int | float]) -> dict[str, str]:
    for name, value in env.items():
        if "=" in name or "\0" in f"{name}{value}":
            raise Invalid("a variable's name cannot hold =, nor its value a NUL character", name)
    return {
        name: str(value).lower() if isinstance(value, bool) else str(value) for name, value in env.items()
    }


def _words(command: str | list[str | int | float]) -> list[str]:
    words = shlex.split(command) if isinstance(command, str) else [str(word) for word in command]
    if isinstance(command, str) and (found := _SHELL.intersection(words)):
        raise Invalid(f"no shell reads it; if {min(found)} is an argument, write the words as a list")
    if any(word.startswith(_CURLY) for word in words):
        raise Invalid("it has curly quotes, which do not hold words together; retype them")
    if "\0" in "".join(words):
        raise Invalid("it holds a NUL character")
    return words


def _short_for(model: type[Section], key: str) -> AfterValidator:
    """Lets a value stand for the mapping that has only it, under `key`."""
    return AfterValidator(
        lambda given: given if isinstance(given, model) else model.model_validate({key: given})
    )


Label = Annotated[Name, AfterValidator(_label)]
Text = Annotated[str, Field(min_length=1)]
Positive = Annotated[int, Field(ge=1, strict=True), BeforeValidator(whole)]
Seconds = Annotated[Amount, Field(gt=0)]
Number = Annotated[int, Field(strict=True)] | Annotated[float, Field(strict=True)]
_AS_WRITTEN = BeforeValidator(lambda given: str(given) if isinstance(given, Spelt | float) else given)
if TYPE_CHECKING:
    Words = list[str]
    Environment = dict[str, str]
else:
    Words = Annotated[str | list[Annotated[str | Number, _AS_WRITTEN]], AfterValidator(_words)]
    Environment = Annotated[
        dict[Name, Annotated[str | bool | Number, _AS_WRITTEN]], AfterValidator(_environment)
    ]


class Overlay(Section):
    """One change to a system, made without touching its files."""

    version: Literal[1] = 1
    name: Label | None = None
    """Default: the file's."""
    description: str = ""
    patch: dict[str, Any] | None = None
    """An RFC 7396 merge patch for a workflow."""
    policy: Name | Policy | None = None
    """A policy, or its file. It binds beside every other policy."""
    approve: bool | None = None
    """The answer to every request for approval."""
    faults: list[Fault] = Field(default=[])
    instructions: dict[Name, Text] = Field(default={})
    """By agent: text to add to the system prompt of its model calls."""
    model: Name | dict[Name, Name] | None = None
    """The model that all agents, or those named, are to use."""
    results: dict[Name, Any] = Field(default={})
    """By tool: what it returns, without running."""
    env: Environment = Field(default={})
    args: Words = Field(default=[])
    """Further arguments for the system."""

    _is_this_version = version_check("overlays")

    @model_validator(mode="after")
    def _changes_something(self) -> Self:
        changes = self.patch, self.policy, self.faults, self.instructions, self.model, self.results
        if not (any(changes) or self.env or self.args or self.approve is not None):
            raise Invalid(
                "the overlay changes nothing; it needs one of patch, policy, approve, faults, instructions, "
                "model, results, env or args"
            )
        return self


class OverlayFile(Overlay):
    """One change to a system, made without touching its files."""

    model_config = ConfigDict(title="Overlay")

    version: Literal[1]


Stack = list[Name | Overlay]


class Item(Section):
    """One case of a dataset. Its other keys are the lab's own."""

    model_config = ConfigDict(extra="allow")

    id: Annotated[Name | Annotated[int, Field(strict=True)] | None, _AS_WRITTEN] = None
    """Default: its position, from 1. Scenarios are compared on items with equal ids."""
    input: Any = None
    expected: Any = None
    """The ground truth. The system never sees it."""
    overlays: Stack = Field(default=[])


class System(Section):
    """What is under test. It names either a workflow or a command."""

    workflow: Name | None = None
    command: Words | None = None
    """A Python program: `app.py ARGS` or `-m module ARGS`. `{input}` and `{FIELD}` are the item's."""
    cwd: Name = "."
    """The folder that it runs in. Each run gets a copy of its own."""
    env: Environment = Field(default={})
    files: list[Name] = Field(default=[])
    """Globs of further files that its runs depend on, such as those that native code reads."""

    @model_validator(mode="after")
    def _is_one_thing(self) -> Self:
        if (self.workflow is None) == (not self.command):
            raise Invalid("a system needs either a `workflow` or a `command`")
        return self


class Dataset(Section):
    path: Name | None = None
    """A YAML, JSON, JSON Lines, CSV or tab-separated file."""
    items: list[Item] | None = None
    limit: Positive | None = None
    """Only this many of the first items."""

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if (self.path is None) == (not self.items):
            raise Invalid("a dataset needs either a `path` or some `items`")
        return self


def _system(given: str | System) -> System:
    if isinstance(given, System):
        return given
    is_workflow = re.search(r"\.(ya?ml|json)$", given) and not re.search(r"\.py\b|(^| )-m ", given)
    return System(workflow=given) if is_workflow else System(command=_words(given))


def _dataset(given: str | list[Item] | Dataset) -> Dataset:
    if isinstance(given, Dataset):
        return given
    return Dataset(path=given) if isinstance(given, str) else Dataset(items=given)


if TYPE_CHECKING:
    AnySystem = System
    AnyDataset = Dataset
else:
    AnySystem = Annotated[Name | System, AfterValidator(_system)]
    AnyDataset = Annotated[Name | list[Item] | Dataset, AfterValidator(_dataset)]


class Variant(Section):
    """A scenario, or a level of a factor."""

    description: str = ""
    overlays: Stack = Field(default=[])
    system: AnySystem | None = None
    dataset: AnyDataset | None = None


class MetricUse(Section):
    use: Name
    """A built-in metric, or FILE.py:FUNCTION."""
    name: Label | None = None
    title: Text | None = None
    better: Literal["higher", "lower"] | None = None
    unit: Text | None = None


class StepUse(Section):
    use: Name
    """A built-in step, or FILE.py:FUNCTION."""
    arguments: dict[str, Any] = Field(default={}, alias="with")
    study: Label | None = None
    """Default: a built-in step is taken for each study, and your own for all at once."""


if TYPE_CHECKING:
    AnyVariant = Variant
    AnyMetric = MetricUse
    AnyStep = StepUse
else:
    AnyVariant = Annotated[Stack | Variant, _short_for(Variant, "overlays")]
    AnyMetric = Annotated[Name | MetricUse, _short_for(MetricUse, "use")]
    AnyStep = Annotated[Name | StepUse, _short_for(StepUse, "use")]

Variants = Annotated[dict[Label, AnyVariant], Field(min_length=1)]


class Endpoint(Section):
    name: Name
    url: Name | None = None
    """An OpenAI-compatible base URL."""


class Model(Endpoint):
    key_env: Name | None = None
    """For a workflow: the environment variable that holds the key."""


class Study(Section):
    """Scenarios to compare, and what to compare them on."""

    description: str = ""
    system: AnySystem | None = None
    dataset: AnyDataset | None = None
    scenarios: Variants = Field(default={"baseline": Variant()})
    baseline: Label | None = None
    """Default: the first scenario."""
    factors: dict[Label, Variants] = Field(default={})
    """Each combination of levels is a group, with all the scenarios and a baseline of its own."""
    n_runs: Annotated[Positive, Field(le=10_000)] = 1
    """Repetitions of each item."""
    timeout: Seconds = 300
    """Seconds, for one run."""
    metrics: list[AnyMetric] | None = None


class Experiment(Study):
    """A lab's `experiment.yaml`."""

    version: Literal[1]
    name: Label | None = None
    """Default: the folder's."""
    libraries: dict[Annotated[str, Field(pattern=r"^[\w-]+$")], Name] = Field(default={})
    """Folders by name, for paths written as `name:path`."""
    studies: dict[Label, Study] = Field(default={})
    """Each takes what it does not set from the top."""
    analysis: list[AnyStep] | None = None
    model: Model | None = None
    """The model for the whole system, in place of its own."""
    judge: Endpoint | None = None
    scripted: bool = False
    """A script stands in for the model, unless `model` names one."""
    seed: Annotated[int, Field(strict=True)] = 0

    _is_this_version = version_check("experiments")

    @field_validator("judge")
    @classmethod
    def _can_be_reached(cls, judge: Endpoint | None) -> Endpoint | None:
        if judge and not judge.url:
            raise Invalid("a judge needs a url")
        return judge
