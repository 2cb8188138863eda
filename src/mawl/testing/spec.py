"""The spec file, format version 1. `docs/formats/spec.md` is generated from it."""

from __future__ import annotations

import shlex
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator

from mawl._internal.documents import Invalid, version_check, whole
from mawl.errors import MawlError
from mawl.evaluation.words import text_of
from mawl.policy import validation
from mawl.policy.schema import Amount, Count, Section, Spending
from mawl.replay.agent import checked
from mawl.replay.modes import Mode
from mawl.testing.faults import Fault
from mawl.testing.observed import conditions_on
from mawl.traces.model import Status

_CURLY = ("\u2018", "\u201c", "\u201e", "\u00ab")
_INVISIBLE = "\u00a0\u00ad\u200b\u202f\u2060\ufeff"
_SHELL = frozenset({"|", "||", "&", "&&", ";", "<", ">", ">>", "2>", "2>&1"})


def _one_name(text: str) -> str:
    if "," in text:
        raise Invalid(f"{text!r} would be one name; give each its own entry")
    return validation.name(text)


def _refuse_invisible(text: str) -> None:
    for character in text:
        if character in _INVISIBLE:
            raise Invalid(f"it holds the invisible character {character!a}; retype it")


def _sought(text: str) -> str:
    """With what a word processor adds, a text would be found nowhere, and its absence would always hold."""
    if text != text.strip():
        raise Invalid("it has a space or a line break at one end; remove it, or write |- for |")
    _refuse_invisible(text)
    if text.startswith(_CURLY):
        raise Invalid("it starts with curly quotes, which would be part of the text; retype them")
    return text


def _arguments(args: dict[str, Any]) -> dict[str, Any]:
    conditions_on(args)
    _refuse_invisible(text_of(list(args.values())))
    return args


def _agent(name: str) -> str:
    try:
        return checked(name)
    except MawlError as error:
        raise Invalid(str(error).removesuffix(".")) from None


Name = Annotated[str, AfterValidator(_one_name)]
Place = Annotated[str, AfterValidator(validation.name)]
Text = Annotated[str, Field(min_length=1)]
Sought = Annotated[Text, AfterValidator(_sought)]
Several = Annotated[list[Name], Field(min_length=2)]
Arguments = Annotated[dict[str, Any], Field(min_length=1), AfterValidator(_arguments)]


class DelegatedTo(Section):
    agent: Name
    """The delegate, by name or glob."""
    by: Name | None = None
    """Only by this calling agent."""
    times: Count | None = None
    """Exactly this many times."""


class Used(Section):
    tool: Name
    """By name or glob."""
    by: Name | None = None
    """Only by this calling agent."""
    args: Arguments | None = None
    """Only with these arguments: each maps to its value, or to a policy's operators."""
    times: Count | None = None
    """Exactly this many times."""


class Failed(Section):
    name: Name
    """The tool, agent or model, by name or glob."""
    by: Name | None = None
    """Only by this calling agent."""
    error: Name | None = None
    """The error's type, with or without its module."""
    times: Count | None = None
    """Exactly this many times."""


class NeverRan(Section):
    name: Name
    """The tool, agent or model, by name or glob."""
    by: Name | None = None
    """Only by this calling agent."""
    args: Arguments | None = None
    """Only with these arguments: each maps to its value, or to a policy's operators."""


class Denied(NeverRan):
    rule: Name | None = None
    """The rule or built-in check that refused it."""
    times: Count | None = None
    """Exactly this many times."""


class Received(Section):
    agent: Name
    """By name or glob."""
    text: Sought
    """The text to look for."""


class Expectation(Section):
    """One assertion. Each key is the method of that name on `mawl.testing.Expect`."""

    delegated_to: Name | DelegatedTo | None = None
    """The agent was given work."""
    used: Name | Used | None = None
    """The tool ran and succeeded."""
    failed: Name | Failed | None = None
    """The tool, agent or model ran and failed."""
    denied: Name | Denied | None = None
    """The call or delegation was stopped before it ran."""
    never_ran: Name | NeverRan | None = None
    """No such call got past the gate."""
    in_order: Several | None = None
    """Each first started after the one before it had succeeded, or from within that one."""
    in_parallel: Several | None = None
    """At some moment all were running."""
    received: Received | None = None
    """The text was in the agent's task or first prompt."""
    never_received: Received | None = None
    """The text was in none of the agent's tasks, prompts and tool results."""
    answered: Sought | None = None
    """The text was in the last run's answer."""
    no_escalation: bool | None = None
    """No agent asked for more than its chain allows."""
    max_depth: Count | None = None
    """No chain of delegations was longer."""
    budget: Spending | None = None
    """No run spent more."""
    status: Status | None = None
    """Every run ended so."""
    min_score: Annotated[Amount, Field(le=100)] | None = None
    """Every run scored at least this."""
    expected_failure: Text | None = None
    """Why this assertion is known not to hold. The spec fails once it does."""

    @property
    def asserted(self) -> dict[str, Any]:
        return self.model_dump(exclude_none=True, exclude={"expected_failure"})

    @model_validator(mode="after")
    def _asserts_one_thing(self) -> Self:
        keys = list(self.asserted)
        if not keys:
            raise Invalid("asserts nothing; write an assertion, such as `used: lookup_order`")
        if keys[1:]:
            raise Invalid(f"{keys[0]} and {keys[1]} are in one entry; start each with a dash", keys[1])
        if self.no_escalation is False:
            raise Invalid("false asserts nothing; write true, or remove it", "no_escalation")
        if self.asserted.get("budget") == {}:
            raise Invalid("needs a limit, as in {tool_calls: 10}", "budget")
        return self


class Replay(Section):
    """Answer the command's calls from a recording."""

    recording: Place
    """A trace file, recorded with `mawl run --record`."""
    mode: Mode = "exact"
    """What is served and what runs again: see `docs/replay.md`."""
    strict: bool = True
    """If false, recorded calls may be left out, and a rerun may get other results and decisions.

    A call that has no recording still fails the spec.
    """
    ignore: list[Text] = Field(default=[])
    """Field names and regular expressions, for values that differ from run to run."""
    allow_side_effects: list[Name] = Field(default=[])
    """Tools that may really run."""
    model: Name | None = None
    """The model to ask, under model-rerun."""


class Spec(Section):
    """A test of a command, an agent or a trace. Its paths start from the folder that it is in."""

    version: Literal[1]
    name: Text | None = None
    """For reports. The default is the file's name."""
    trace: Place | None = None
    """A trace file, folder or glob to check, in place of running a command."""
    command: str | list[str] | None = None
    """A Python file, or -m and a module, with its arguments. No shell reads it."""
    agent: Annotated[str, AfterValidator(_agent)] | None = None
    """In place of a command: the agent, graph or function that gets each recorded turn, as module:name."""
    replay: Place | Replay | None = None
    """A recording, or a mapping that names one."""
    policy: Place | None = None
    """Enforced on a command, in place of MAWL_POLICY.

    For a trace, it informs the score, prices and no_escalation.
    """
    faults: list[Fault] = Field(default=[])
    """Faults to inject. One that strikes no call fails the spec."""
    seed: Count = 0
    """For faults that have a probability."""
    cwd: Place = "."
    """Where the command runs, and where its file or the agent's module is looked for."""
    env: dict[Place, str] = Field(default={})
    """More variables for the command's environment."""
    stdin: str = ""
    """The command's standard input."""
    timeout: Annotated[Amount, Field(gt=0)] = 300
    """Seconds. Then the command's whole process group is ended, and the spec fails."""
    exit_code: Annotated[int, Field(ge=0, le=255, strict=True), BeforeValidator(whole)] | None = None
    """Default: 0, or any if the spec expects a status other than completed."""
    expect: list[Expectation]
    """The assertions, all of which must hold."""

    @property
    def argv(self) -> list[str]:
        return shlex.split(self.command) if isinstance(self.command, str) else self.command or []

    _is_this_version = version_check("specs")

    @field_validator("command")
    @classmethod
    def _needs_no_shell(cls, command: str | list[str] | None) -> str | list[str] | None:
        words = shlex.split(command) if isinstance(command, str) else []
        if found := _SHELL.intersection(words):
            raise Invalid(f"no shell reads it; if {min(found)} is an argument, write the command as a list")
        for word in words:
            if word.startswith(_CURLY):
                raise Invalid("it has curly quotes, which do not hold words together; retype them")
        if "\0" in "".join(command or ()):
            raise Invalid("it holds a NUL character")
        return command

    @field_validator("env")
    @classmethod
    def _can_be_set(cls, env: dict[str, str]) -> dict[str, str]:
        for name, value in env.items():
            if "=" in name or "\0" in value:
                raise Invalid("a variable's name cannot hold =, nor its value a NUL character", name)
        return env

    @model_validator(mode="after")
    def _tests_one_thing(self) -> Self:
        if not self.expect:
            raise Invalid("a spec that asserts nothing cannot pass; add an assertion", "expect")
        if self.trace is None and not self.argv and self.agent is None:
            raise Invalid("a spec needs a `command` to run, or a `trace` to check, or an `agent` to replay")
        if self.agent and self.command is not None:
            raise Invalid("an `agent` takes the place of a `command`; remove one of the two", "agent")
        if self.agent and self.trace is None and self.replay is None:
            raise Invalid("an agent gets its turns from a recording; name one under `replay`", "agent")
        runs = ("command", "agent", "replay", "faults", "seed", "cwd", "env", "stdin", "timeout", "exit_code")
        for key in runs:
            if self.trace is not None and key in self.model_fields_set:
                raise Invalid("a spec with a `trace` runs nothing; remove one of the two", key)
        return self
