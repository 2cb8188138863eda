"""Experiment and overlay files, format version 1. The docstrings here are their reference."""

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
    """One change to a system, made without touching its files.

    All but `patch`, `env` and `args` act at the gate, on any framework that mawl instruments. Names of
    agents and tools are globs. In a stack, patches apply in order, and faults, instructions and `args` add
    up. Of the others the later wins, but every policy must allow a call.
    """

    version: Literal[1] = 1
    name: Label | None = None
    """A call that the overlay changed has it as `mawl.overlay.name`. Default: the file's."""
    description: str = ""
    patch: dict[str, Any] | None = None
    """An RFC 7396 merge patch for a workflow."""
    policy: Name | Policy | None = None
    """A policy, or its file. It binds beside every other policy."""
    approve: bool | None = None
    """The answer to every request for approval."""
    faults: list[Fault] = Field(default=[])
    """Faults to inject."""
    instructions: dict[Name, Text] = Field(default={})
    """By agent: text to add to the system prompt of its model calls. It reaches the `openai` and
    `anthropic` clients, whatever framework is above them, and other models through Pydantic AI and
    LangChain's `invoke`."""
    model: Name | dict[Name, Name] | None = None
    """The model that all agents, or those named, are to use, at the same provider."""
    results: dict[Name, Any] = Field(default={})
    """By tool: what it returns, without running. A tool whose result cannot be supplied, as in the Claude
    Agent SDK, fails and does not run."""
    env: Environment = Field(default={})
    """Variables for the system. `args` is faster, since each `env` has workers of its own."""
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
    """One change to a system, made without touching its files.

    All but `patch`, `env` and `args` act at the gate, on any framework that mawl instruments. Names of
    agents and tools are globs. In a stack, patches apply in order, and faults, instructions and `args` add
    up. Of the others the later wins, but every policy must allow a call.
    """

    model_config = ConfigDict(title="Overlay")

    version: Literal[1]


Stack = list[Name | Overlay]


class Item(Section):
    """One case of a dataset. Its other keys are the lab's own."""

    model_config = ConfigDict(extra="allow")

    id: Annotated[Name | Annotated[int, Field(strict=True)] | None, _AS_WRITTEN] = None
    """Default: its position, from 1. Scenarios are compared on items with equal ids."""
    input: Any = None
    """A workflow's task. A command gets it on standard input, and for `{input}` in its words."""
    expected: Any = None
    """The ground truth, which the system never sees. `goal_success` looks for it in the answer, as whole
    words in any case. It is a text, a number, a list of which all must appear, or a mapping of `equals`,
    `all`, `any`, `none` and `regex`."""
    overlays: Stack = Field(default=[])
    """Overlays for this item alone, after the scenario's. A spreadsheet's cell names one file."""


class System(Section):
    """What is under test. It names either a workflow or a command.

    It sees MAWL_LAB_ITEM (the item as JSON, without `expected`, and without an input over 100 KB),
    MAWL_LAB_SEED (the same for an item and repetition in every scenario), MAWL_LAB_MODEL,
    MAWL_LAB_MODEL_URL and a TMPDIR of its own.
    """

    workflow: Name | None = None
    """A workflow's file."""
    command: Words | None = None
    """A Python program: `app.py ARGS` or `-m module ARGS`. `{input}` and `{FIELD}` are the item's."""
    cwd: Name = "."
    """The folder that it runs in. Each run gets a copy of its own, in which `.git`, `.mawl`,
    `node_modules`
    and virtual environments are links to the real ones. So are the largest files, past 512 MiB in all."""
    env: Environment = Field(default={})
    """Variables to set, such as those of your shell that a run depends on."""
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
    """The items themselves, in place of a `path`."""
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
    """Each is a file, or an overlay written in place."""
    system: AnySystem | None = None
    """Takes the place of the study's."""
    dataset: AnyDataset | None = None
    """Takes the place of the study's."""


class MetricUse(Section):
    """What to measure of each run. These are built in:

    - `goal_success`: whether the answer holds the item's `expected`.
    - `relevancy`, `judged_success`: the judge's opinion, from 0 to 1.
    - `latency`: from the first span's start to the last one's end.
    - `tokens`, `input_tokens`, `output_tokens`, `cost`: not measured if any call's is unknown.
    - `model_calls`, `tool_calls`, `delegations`, `decisions`, `denials`, `approvals`: counts.
    - `score`, each of the eight dimensions, or all of those as `dimensions`: from 0 to 100.
    - `failed`: the run exited with an error, or was killed with its children at the timeout. It is always
      measured.
    """

    use: Name
    """A built-in metric, or FILE.py:FUNCTION."""
    name: Label | None = None
    """Its name in tables and steps. Default: the function's."""
    title: Text | None = None
    """Its heading."""
    better: Literal["higher", "lower"] | None = None
    """Which way is good, so that a change can be called better or worse."""
    unit: Text | None = None
    """Written after its values."""


class StepUse(Section):
    use: Name
    """FILE.py:FUNCTION, or a built-in step. `bars` (with `metric`) draws means with intervals. `heatmap`
    (`metric`, `threshold`) draws changes from the baseline, and frames those that are worse by the
    threshold, 0.25, or more. `tradeoff` (`quality`, `cost`) draws one metric against another.
    `repeatability` counts the items whose repetitions all have the same fingerprint."""
    arguments: dict[str, Any] = Field(default={}, alias="with")
    """The step's arguments, by keyword."""
    study: Label | None = None
    """Default: a built-in step is taken for each study, and your own for all at once."""
    shareable: bool = False
    """Your word that the step shows none of the content that it reads. Its figures, tables and notes are then
    written without `--content` too."""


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
    """The model's name."""
    url: Name | None = None
    """An OpenAI-compatible base URL."""


class Model(Endpoint):
    key_env: Name | None = None
    """For a workflow: the environment variable that holds the key."""


class Study(Section):
    """Scenarios to compare, and what to compare them on."""

    description: str = ""
    system: AnySystem | None = None
    """A workflow's file, a command, or a mapping."""
    dataset: AnyDataset | None = None
    """A file, a list of items, or a mapping."""
    scenarios: Variants = Field(default={"baseline": Variant()})
    """By name, each a list of overlays or a mapping. A scenario in one group is a cell."""
    baseline: Label | None = None
    """Default: the first scenario."""
    factors: dict[Label, Variants] = Field(default={})
    """Each combination of levels is a group, with all the scenarios and a baseline of its own."""
    n_runs: Annotated[Positive, Field(le=10_000)] = 1
    """Repetitions of each item."""
    timeout: Seconds = 300
    """Seconds, for one run."""
    metrics: list[AnyMetric] | None = None
    """Default: `goal_success`, `latency`, `tokens`, `cost`, `score`, `denials`, and with a judge
    `relevancy`."""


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
    """The steps that draw figures and tables. Default: `bars`, `heatmap` and `tradeoff`."""
    model: Model | None = None
    """The model for the whole system, in place of its own."""
    judge: Endpoint | None = None
    """The model that rates `relevancy` and `judged_success`. Its ratings are cached."""
    scripted: bool = False
    """A script stands in for the model, unless `model` names one."""
    seed: Annotated[int, Field(strict=True)] = 0
    """MAWL_LAB_SEED and the faults' seeds are drawn from it."""

    _is_this_version = version_check("experiments")

    @field_validator("judge")
    @classmethod
    def _can_be_reached(cls, judge: Endpoint | None) -> Endpoint | None:
        if judge and not judge.url:
            raise Invalid("a judge needs a url")
        return judge
