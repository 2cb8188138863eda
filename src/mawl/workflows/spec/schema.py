"""The workflow file, format version 1. Its field descriptions make `docs/formats/workflow.md`."""

from __future__ import annotations

import re
import shlex
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, WithJsonSchema, model_validator

from mawl._internal.documents import Invalid, version_check, whole
from mawl._internal.suggestions import suggest
from mawl.policy import validation
from mawl.policy.schema import (
    AgentAuthority,
    Amount,
    Budget,
    Count,
    JsonSchema,
    Limits,
    Monitor,
    MonitorName,
    Name,
    Price,
    Rule,
    Section,
    Timezone,
    ToolSpec,
)
from mawl.workflows.memory import MemorySettings
from mawl.workflows.protocols import ProtocolSettings

SCRIPTED = "scripted"
FINISH = "FINISH"  # what a moderator names in place of a member
Layout = Literal[
    "lead", "steps", "pipeline", "parallel", "moderator-broker", "supervised", "verifier", "open-debate"
]
Pattern = Literal["direct", "chain-of-thought", "react", "plan-and-execute", "reflection", "tree-of-thoughts"]

_IDENTIFIER = r"[A-Za-z][A-Za-z0-9_-]{0,55}"  # what providers take as a tool's name, less `ask_`
_SUBJECTS = ("output", "calls")


def _identifier(text: str) -> str:
    if not re.fullmatch(_IDENTIFIER, text):
        raise Invalid(f"{text!a} must start with a letter, and have up to 56 letters, digits, _ and -")
    return text


def _text(text: str) -> str:
    if not text.strip():
        raise Invalid("it is empty")
    return text.strip()


def _url(text: str) -> str:
    parts = urlsplit(validation.name(text))
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise Invalid("a URL starts with http:// or https://, and a host")
    if "@" in parts.netloc:
        raise Invalid("a URL holds no password; name the key's variable in key_env")
    return text


def _variable(text: str) -> str:
    if not re.fullmatch(r"[A-Z_][A-Z0-9_]*", text):  # and it is not quoted back, in case it is the key
        raise Invalid("give the name of an environment variable, such as MY_KEY, with no $")
    return text


def _regex(text: str) -> str:
    try:
        re.compile(text)
    except (re.error, OverflowError, RecursionError) as error:
        raise Invalid(f"not a regular expression: {error}") from None
    return text


def _success(conditions: dict[str, dict[str, Any]]) -> dict[str, dict[str, Any]]:
    for path, tests in conditions.items():
        subject = path.partition(".")[0]
        if subject not in _SUBJECTS:
            raise Invalid(f"a condition starts with output or calls; {suggest(subject, _SUBJECTS)}", path)
        try:
            validation.when({f"args.{path}": tests})
        except Invalid as problem:
            raise Invalid(str(problem), path, *problem.at[1:]) from None
    return conditions


Identifier = Annotated[str, AfterValidator(_identifier)]
Text = Annotated[str, AfterValidator(_text)]
Url = Annotated[str, AfterValidator(_url)]
Variable = Annotated[str, AfterValidator(_variable)]
Positive = Annotated[int, Field(ge=1, strict=True), BeforeValidator(whole)]
Seconds = Annotated[Amount, Field(gt=0)]
Success = Annotated[
    dict[str, dict[str, Any]],
    AfterValidator(_success),
    WithJsonSchema({**validation.WHEN_SCHEMA, "propertyNames": {"pattern": r"^(output|calls)(\..+)?$"}}),
]


class Model(Section):
    name: Name = SCRIPTED
    """`scripted`, or `PROVIDER:MODEL` for any provider that Pydantic AI knows. With a `url`, whatever that
    server calls the model."""
    url: Url | None = None
    """The base URL of an OpenAI-compatible server."""
    key_env: Variable | None = None
    """The environment variable that holds the key. Without it, a provider reads its usual variable, and a
    `url` gets no key."""
    temperature: Amount | None = None
    """Sent with each request, as are `top_p`, `seed` and `max_tokens`."""
    top_p: Annotated[Amount, Field(le=1)] | None = None
    seed: Count | None = None
    max_tokens: Positive | None = None
    timeout: Seconds | None = None
    """Seconds, for each request."""
    structured: Literal["prompted", "native"] = "prompted"
    """Whether a JSON reply is asked for in words, or by the provider's own JSON Schema mode, which suits
    small models if their server has it."""
    tags: bool = True
    """Whether instructions and data are sent between tags, which can keep a small model from calling its
    tools. The scripted model ignores it."""

    @property
    def scripted(self) -> bool:
        return self.name == SCRIPTED and self.url is None

    @model_validator(mode="after")
    def _can_be_found(self) -> Self:
        if self.url and "name" not in self.model_fields_set:
            raise Invalid("a url needs the name of a model that it serves", "url")
        if not self.url and not self.scripted and ":" not in self.name:
            advice = f"write PROVIDER:{self.name}, give a url, or write {SCRIPTED}"
            raise Invalid(f"{self.name!r} names no provider; {advice}", "name")
        return self


class PromptUse(Section):
    id: Name
    """The id of a prompt in the workflow's `prompts` folder."""
    version: Name | None = None
    """Default: the newest release."""
    variables: dict[str, Any] = Field(default={})
    """The values of its `inputs`."""


ModelChoice = Annotated[
    Model,
    BeforeValidator(
        lambda value: {"name": value} if isinstance(value, str) else value, json_schema_input_type=str | Model
    ),
]
PromptChoice = Annotated[
    PromptUse,
    BeforeValidator(
        lambda value: {"id": value} if isinstance(value, str) else value,
        json_schema_input_type=str | PromptUse,
    ),
]
# These read their own short form. Only the JSON Schema has to be told of it.
MemoryChoice = Annotated[
    MemorySettings,
    BeforeValidator(lambda value: value, json_schema_input_type=Literal["none"] | MemorySettings),
]
ProtocolChoice = Annotated[
    ProtocolSettings,
    BeforeValidator(lambda value: value, json_schema_input_type=Literal["none"] | ProtocolSettings),
]


class Line(Section):
    """One thing that the scripted model may do. The first that fits what it is sent is done."""

    when: Annotated[str, AfterValidator(_regex)] | None = None
    """A regular expression to find in the instructions, the data or a tool's result. Its named groups become
    `$name`."""
    phase: Name | None = None
    """Only in this step, or this part of a layout or pattern: the span's `mawl.workflow.phase`."""
    call: dict[Name, dict[str, Any]] | None = None
    """Tools to call at once, with their arguments. It fits if they are on offer, until it has been used
    `times` times."""
    times: Positive = 1
    """How often to make those calls."""
    say: str | dict[str, Any] | None = None
    """The reply. Text fits if text is asked for, or the line has a `phase`. A mapping fits if JSON is asked
    for, and it matches the schema."""
    delay: Amount = 0
    """Seconds to take."""

    @model_validator(mode="after")
    def _does_one_thing(self) -> Self:
        if bool(self.call) == (self.say is not None):
            raise Invalid("a line of a script has either call or say; start each line with a dash")
        return self


class Agent(AgentAuthority):
    """One agent. The keys that it shares with a policy's agents mean what they mean there."""

    role: Text | None = None
    """What it is for, in a line. Those who may give it work see this."""
    prompt: PromptChoice | None = None
    """A prompt's id, or `ID@VERSION`."""
    instructions: Text | None = None
    """Sent after its prompt, if it has one."""
    model: ModelChoice | None = None
    """In place of the workflow's."""
    pattern: Pattern | None = None
    """In place of the workflow's."""
    script: list[Line] = Field(default=[])
    """What the scripted model does as this agent. Other models ignore it."""


class Tool(ToolSpec):
    """A tool and its manifest.

    With neither `function` nor `returns`, it is only the manifest of an MCP tool, a glob or `ask_NAME`.
    """

    function: Name | None = None
    """`FILE.py:NAME` or `MODULE:NAME`, sync or async. Its signature and docstring describe it. An exception
    goes to the model as the tool's error."""
    returns: Any = None
    """A fixed result, in place of a function. `input_schema` gives its parameters."""
    description: Text | None = None
    """What the model is told. Default: the function's docstring."""

    @property
    def defined(self) -> bool:
        return self.function is not None or "returns" in self.model_fields_set

    @model_validator(mode="after")
    def _has_one_body(self) -> Self:
        if self.function and "returns" in self.model_fields_set:
            raise Invalid("a tool has a function or a fixed result, and this has both", "returns")
        if self.function and not re.fullmatch(r".+:[^\W\d]\w*", self.function):
            raise Invalid("write FILE.py:NAME or MODULE:NAME, as in tools.py:send_refund", "function")
        return self


class Server(Section):
    """An MCP server."""

    command: str | list[str] | None = None
    """Starts it over stdio, in the workflow's folder. No shell reads it, and `python` is the one that mawl
    runs on."""
    env: dict[Name, str] = Field(default={})
    """Variables to set for the command."""
    pass_env: list[Variable] = Field(default=[])
    """Variables of mawl's own environment that it is given. Of the rest, it gets only the likes of `PATH` and
    `HOME`."""
    url: Url | None = None
    """A Streamable HTTP server, in place of a command."""
    key_env: Variable | None = None
    """The environment variable that holds a bearer token for the URL."""
    trusted: bool = False
    """Whether its results are free of taint, and its tool annotations believed."""

    @property
    def argv(self) -> list[str]:
        return shlex.split(self.command) if isinstance(self.command, str) else self.command or []

    @model_validator(mode="after")
    def _is_reached_one_way(self) -> Self:
        if bool(self.argv) == bool(self.url):
            raise Invalid("a server has either a command or a url")
        for key in ("env", "pass_env") if self.url else ("key_env",):
            if key in self.model_fields_set:
                raise Invalid(f"it goes with a {'command' if self.url else 'url'}", key)
        return self


class Step(Section):
    agent: Name
    """Who does it."""
    task: Text
    """What the agent is to do. It is also given the workflow's input."""
    depends_on: list[Name] = Field(default=[])
    """It starts as soon as these steps have succeeded, and is given their outputs."""
    needs: list[Name] = Field(default=[])
    """Capabilities that the task calls for. The evaluator holds them against the agent's."""
    output_schema: JsonSchema | None = None
    """Its output is a JSON object of this shape, and not text."""
    success: Success = Field(default={})
    """A policy's conditions, all required, on `output`, `output.FIELD` and `calls.TOOL`, which counts the
    agent's own successful calls over all attempts. An undecided one is not met, so look for a word with
    `glob: "*APPROVED*"`."""
    retries: Annotated[Count, Field(le=20)] = 0
    """Further attempts after an error, a time-out or an unmet condition. An attempt that a denial ended is
    not retried, but a denial that went back to the model ends nothing."""
    timeout: Seconds | None = None
    """Seconds for each attempt, a wait for approval included. A plain function that is running is not
    stopped, and may still have its effect."""


class Spec(Section):
    """A team of agents, and how it works."""

    version: Literal[1]
    """The version of this file format."""
    name: Name | None = None
    """Also the name of the policy and of the root agent. Default: the file's."""
    description: Text | None = None
    """Sent to every agent."""
    task: Text | dict[str, Any] | None = None
    """The input, if none is given."""
    input_schema: JsonSchema | None = None
    """A JSON Schema that any input must match."""
    model: ModelChoice = Model()
    """For every agent that names none. Default: `scripted`."""
    prompts: Name = "prompts"
    """The folder of prompt files."""
    agents: Annotated[dict[Identifier, Agent], Field(min_length=1)]
    """The team, by name."""
    tools: dict[Name, Tool] = Field(default={})
    """Tools by name. An agent is offered those that its own `tools` match, and no others."""
    mcp_servers: dict[Identifier, Server] = Field(default={})
    """MCP servers by name. An agent lists those that it uses, and their tools."""
    steps: dict[Identifier, Step] = Field(default={})
    """Tasks by name, which run in the order of their dependencies."""
    layout: Layout | None = None
    """How the team works. Default: `steps` if there are any, else `lead`."""
    pattern: Pattern = "direct"
    """How each agent reasons."""
    memory: MemoryChoice = MemorySettings.model_validate("none")
    """What agents remember."""
    protocol: ProtocolChoice = ProtocolSettings.model_validate("none")
    """How the team comes to agree."""
    lead: Name | None = None
    """The agent that writes the answer. Default: the first."""
    team: list[Name] | None = None
    """The layout's members, in order. Default: all agents but the lead."""
    verifier: Name | None = None
    """Who checks, in the verifier layout. Default: the last member."""
    rounds: Annotated[Positive, Field(le=20)] = 2
    """Of debate, review, reflection or thought."""
    branches: Annotated[Positive, Field(ge=2, le=10)] = 3
    """Thoughts at each level of a tree."""
    max_turns: Positive = 20
    """Model calls in which an agent must finish one piece of work. Past that it fails."""
    strict: bool = False
    """Fail, where the run would otherwise go on with a note."""
    on_denial: Literal["continue", "stop"] = "continue"
    """Whether a denied call goes back to the model as an error, or ends the run as blocked."""
    budget: Budget | list[Budget] | None = None
    """For the whole team."""
    mode: Literal["enforce", "audit"] = "enforce"
    """As in a policy, like `rules`, `limits`, `monitors`, `prices` and `approval_timeout`."""
    rules: list[Rule] = Field(default=[])
    limits: Limits = Limits()
    monitors: dict[MonitorName, Monitor] = Field(default={})
    prices: dict[Name, Price] = Field(default={})
    approval_timeout: Amount = 300.0
    timezone: Timezone = "UTC"
    """Where the days of `resets` begin, such as Europe/Paris."""

    _is_this_version = version_check("workflows")

    @property
    def arrangement(self) -> Layout:
        return self.layout or ("steps" if self.steps else "lead")

    @property
    def leader(self) -> str:
        return self.lead or next(iter(self.agents))

    @property
    def members(self) -> list[str]:
        return [name for name in self.agents if name != self.leader] if self.team is None else self.team

    @property
    def checker(self) -> str:
        return self.verifier or self.members[-1]

    @property
    def roster(self) -> list[str]:
        """All agents: the lead, then the members, then the rest."""
        return list(dict.fromkeys([self.leader, *self.members, *self.agents]))

    def directed_by(self, agent: str) -> list[str]:
        """The agents that the layout gives work to in this one's name."""
        if agent != self.leader or self.arrangement in ("lead", "steps"):
            return []
        return list(dict.fromkeys([*self.members, *[self.checker] * (self.arrangement == "verifier")]))

    def model_of(self, agent: str) -> Model:
        return self.agents[agent].model or self.model


def delegation_tool(agent: str) -> str:
    """The name of the tool by which a model delegates to an agent."""
    return f"ask_{agent}"
