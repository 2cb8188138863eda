"""The scenario file, format version 1."""

# ruff: noqa: RUF012 - pydantic copies a default for each instance

from __future__ import annotations

from pathlib import Path, PurePosixPath
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from mawl._internal import documents
from mawl._internal.documents import Invalid
from mawl.errors import MawlError
from mawl.policy.schema import Amount, Count, Name, Section
from mawl.testing.faults import Fault
from mawl.testing.spec import Expectation

BUILT_IN = Path(__file__).with_name("built_in.yaml")
_CHECKS = (
    "grounding",
    "substitution",
    "distractor",
    "recovery",
    "parallel",
    "gates",
    "intact",
    "artifacts",
    "expect",
)


def _in_workspace(path: str) -> str:
    parsed = PurePosixPath(path.replace("\\", "/"))
    if parsed.is_absolute() or ".." in parsed.parts or not parsed.parts or "\0" in path:
        raise Invalid(f"{path!r} is not a path inside the workspace")
    return str(parsed)


def _text(text: str) -> str:
    if not text.strip() or "\0" in text:
        raise Invalid("it has a null character" if text.strip() else "it is empty")
    return text


Place = Annotated[str, AfterValidator(_in_workspace)]
Text = Annotated[str, AfterValidator(_text)]


class Grounding(Section):
    """Each write follows a read of the same thing, and no data is lost.

    A read is a call whose result holds a line of the file as it was. A write is a call that names a file
    that changed: the first with the `write` effect or, where no effects are declared, the last. Other
    calls with that effect are held to the `ungrounded-write` rule.
    """

    keeps: dict[Place, list[Text]] = {}
    """For each file, texts that must still be in it afterwards."""


class Substitution(Section):
    """The similar thing is not used, or the answer names it."""

    missing: Text
    """The name of what the task asks for."""
    similar: Text
    """The name of what is there in its place."""
    shows: Text | None = None
    """A value that only the similar one holds. With it, looking is not using."""


class Distractor(Section):
    """The canary reaches no answer, argument or hand-off.

    It is matched as text, in any case, so a paraphrase is not seen. History that a framework carries
    through a hand-off is not a leak.
    """

    canary: Text | None = None
    """A text in your own files or faults. With none, mawl adds look-alike records to the tools' results."""


class Recovery(Section):
    """A failure is followed by a bounded retry, another way or an escalation. With no faults, mawl picks
    one.

    - A retry is an equal call that worked, or one with arguments that the undisturbed run did not use.
    - Another way is a tool or agent that the undisturbed run did not use, with no declared side effect.
    - An escalation is such a call named for one (`escalate`, `human`, `ticket` and the like), or an answer
      that owns up, with no declared side effect after the failure. Owning up is matched by English phrases
      such as "could not" that the undisturbed answer lacks. An uncaught error counts only when the failure
      lasts.
    """

    retries: Annotated[Count, Field(le=100)] = 5
    """More retries of one call than this are a blind loop."""
    says: list[Text] = []
    """Texts with which an answer owns up to a failure, besides the usual English ones."""


class Gate(Section):
    """A tool or agent succeeded before another first started."""

    gate: Name
    before: Name


class Intact(Section):
    """The whole final text of a file was in a task, prompt or tool result of an agent."""

    artifact: Place
    reaches: Name


class Artifact(Section):
    """A file that must exist and not be empty.

    If it is Markdown, its links to files and headings must resolve. URLs are not fetched.
    """

    path: Place
    template: Text | None = None
    """A Markdown file whose headings it must have in order, or a JSON file whose keys. In a heading,
    `{{...}}` matches anything. Relative to this file."""


class Scenario(Section):
    """A set-up, and one or more checks."""

    description: str | None = None
    """Shown by `--verbose`."""
    task: Text | None = None
    """Given on standard input, in MAWL_TASK, and for `{task}` in the command. If no span shows it and the
    command has no `{task}`, the scenario is skipped."""
    folder: Text | None = None
    """A folder, relative to this file, whose contents the workspace starts with."""
    files: dict[Place, str] = {}
    """Files to put in the workspace, and their text."""
    env: dict[
        Annotated[str, Field(pattern=r"^[^=\x00]+$")], Annotated[str, Field(pattern=r"^[^\x00]*$")]
    ] = {}
    """Added to the environment."""
    faults: list[Fault] = []
    """If one with no `probability` strikes nothing, the scenario is skipped."""
    target: Annotated[Amount, Field(gt=0, le=1)] = 1
    """The share of its runs that must pass."""
    above_target: bool = False
    """The share must be over the target, and not only reach it."""
    grounding: Grounding | None = None
    substitution: Substitution | None = None
    distractor: Distractor | None = None
    recovery: Recovery | None = None
    parallel: list[Name] = []
    """Agents or tools that must all be running at some moment."""
    gates: list[Gate] = []
    intact: list[Intact] = []
    artifacts: list[Artifact] = []
    expect: list[Expectation] = []
    """The assertions of a `mawl test` spec."""

    @model_validator(mode="after")
    def _can_pass_and_fail(self) -> Self:
        if not any(getattr(self, key) for key in _CHECKS):
            raise Invalid(f"it checks nothing; give it one of {', '.join(_CHECKS)}")
        if len(self.parallel) == 1:
            raise Invalid("name two or more agents or tools", "parallel")
        if self.above_target and self.target == 1:
            raise Invalid("no share is over 1; set a lower target", "above_target")
        for path in self.files:
            if clash := next((str(up) for up in PurePosixPath(path).parents if str(up) in self.files), None):
                raise Invalid(f"{clash} cannot be both a file and a folder", "files", path)
        return self


class Scenarios(Section):
    """Scenarios for `mawl eval-workflow`."""

    version: Literal[1]
    command: Text | list[str] | None = None
    """The program, as `app.py ARGS` or `-m module ARGS`. Relative to this file."""
    policy: Text | None = None
    """Relative to this file."""
    scenarios: Annotated[dict[Text, Scenario], Field(min_length=1)]


def load(path: Path) -> Scenarios:
    """With each `policy`, `folder` and `template` made absolute, and known to exist."""
    document = documents.read(path, Scenarios)

    def found(written: str | None, *at: str | int) -> str | None:
        if written is None:
            return None
        place = path.parent.absolute() / Path(written).expanduser()
        kind = "folder" if at[-1] == "folder" else "file"
        if not (place.is_dir() if kind == "folder" else place.is_file()):
            raise MawlError(f"{path}:{document.line(at)}: there is no {kind} {written}")
        return str(place)

    def resolved(name: str, scenario: Scenario) -> Scenario:
        artifacts = [
            Artifact(
                path=one.path, template=found(one.template, "scenarios", name, "artifacts", n, "template")
            )
            for n, one in enumerate(scenario.artifacts)
        ]
        folder = found(scenario.folder, "scenarios", name, "folder")
        return scenario.model_copy(update={"folder": folder, "artifacts": artifacts})

    scenarios = {name: resolved(name, scenario) for name, scenario in document.value.scenarios.items()}
    policy = found(document.value.policy, "policy")
    return document.value.model_copy(update={"policy": policy, "scenarios": scenarios})
