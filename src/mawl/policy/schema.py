"""The policy file, format version 1. `make references` writes docs/formats/policy.md from it."""

from __future__ import annotations

from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    WithJsonSchema,
    field_validator,
    model_validator,
)

from mawl._internal.documents import Invalid, version_check, whole
from mawl.policy import validation
from mawl.policy.descriptions import with_operators
from mawl.policy.windows import Period

Effect = Literal["read", "write", "execute", "network", "external"]
Risk = Literal["low", "medium", "high", "critical"]
MonitorName = Literal[
    "excessive_delegation",
    "privilege_escalation",
    "secret_exposure",
    "high_cost",
    "loop",
    "tool_abuse",
    "context_growth",
    "excessive_retries",
]
Count = Annotated[int, Field(ge=0, strict=True), BeforeValidator(whole)]
Amount = Annotated[float, Field(ge=0, allow_inf_nan=False, strict=True)]
Name = Annotated[str, AfterValidator(validation.name)]
Names = Annotated[Name | list[Name], AfterValidator(validation.names)]
JsonSchema = Annotated[dict[str, Any], AfterValidator(validation.json_schema)]
Conditions = Annotated[dict[str, dict[str, Any]], BeforeValidator(validation.operators)]
When = Annotated[
    Conditions, AfterValidator(validation.rule_when), WithJsonSchema(with_operators(validation.WHEN_SCHEMA))
]
ResultWhen = Annotated[
    Conditions, AfterValidator(validation.result_when), WithJsonSchema(validation.RESULT_WHEN_SCHEMA)
]
Per = Annotated[Name | list[Name], AfterValidator(validation.per), WithJsonSchema(validation.PER_SCHEMA)]
Duration = Annotated[str, BeforeValidator(validation.duration), WithJsonSchema(validation.DURATION_SCHEMA)]
Timezone = Annotated[str, AfterValidator(validation.timezone)]
Argument = Annotated[Name, AfterValidator(validation.argument)]
Same = Annotated[
    list[Argument | dict[Argument, Argument]] | dict[Argument, Argument], BeforeValidator(validation.same)
]

BUDGETED = ("tool_calls", "model_calls", "tokens", "cost_usd", "seconds")
SUBJECTS = ("tool", "delegate", "model", "mcp")


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True)


class Totalled(Section):
    """Whose total is meant, and over what time."""

    model_config = ConfigDict(json_schema_extra=validation.WINDOW_SCHEMA)

    per: Per | None = None
    """Whose total: `run`, `conversation`, `all`, or one or more `context.*` and `args.*` paths, always within
    the tenant. Without it, the run or its conversation."""
    within: Duration | None = None
    """A sliding window, such as `30s`, `10m`, `24h` or `7d`. It needs `per`. It keeps the time of each of 128
    amounts, and then merges neighbours, so an amount may count for up to a hundredth of the window longer,
    and never for less."""
    resets: Annotated[Period, BeforeValidator(validation.period)] | None = None
    """A calendar window instead, in the policy's `timezone`. A week starts on Monday."""

    _has_no_misplaced_key = validation.misplaced(
        window=validation.WINDOW_ADVICE,
        period=validation.WINDOW_ADVICE,
        timezone="a policy has one, at its top level",
        count="it is a rule's condition, as in when: {count: {gt: 10}}",
    )

    @property
    def per_paths(self) -> tuple[str, ...]:
        """`per` in one order, so that a rule which lists it in another has the same totals."""
        return tuple(sorted({self.per} if isinstance(self.per, str) else set(self.per or ())))

    @model_validator(mode="after")
    def _has_one_window(self) -> Self:
        if self.within and self.resets:
            raise Invalid("a window either slides or resets; remove within or resets", "resets")
        if self.per is None and (self.within or self.resets):
            advice = "add per: context.user, per: conversation or per: all"
            raise Invalid(
                f"a window must say whose total it is; {advice}", "within" if self.within else "resets"
            )
        return self


class Spending(Section):
    """The most that may be spent."""

    tool_calls: Count | None = None
    """Tool calls that ran, counted exactly. A delegation is not one."""
    model_calls: Count | None = None
    """Model calls that ran, counted exactly."""
    tokens: Count | None = None
    """Input and output tokens. They are known only afterwards, so this can be overshot by about one call: see
    `docs/usage.md#estimates`."""
    cost_usd: Amount | None = None
    """The price of those, and any fees. A model with no known price gets the next call refused, or is itself
    refused if the budget has `per`."""
    seconds: Amount | None = None
    """Checked as each call starts, so it interrupts none. Time spent waiting for a person is left out."""

    @property
    def amounts(self) -> dict[str, float]:
        return {name: amount for name in BUDGETED if (amount := getattr(self, name)) is not None}


class Budget(Totalled, Spending):
    """What an agent and everything below it may spend: in one run, unless `per` says otherwise."""

    @model_validator(mode="after")
    def _can_be_kept(self) -> Self:
        if self.per is not None and not self.amounts:
            raise Invalid(f"this budget limits nothing; add one of {', '.join(BUDGETED)}", "per")
        if any(path.startswith("args.") for path in self.per_paths) and list(self.amounts) != ["tool_calls"]:
            raise Invalid("only tool calls have arguments, so this budget can have only tool_calls", "per")
        return self


class AgentAuthority(Section):
    """The keys that an agent has both in a policy and in a workflow file."""

    tools: list[Name] | None = None
    """Tools that it may call."""
    delegates_to: list[Name] | None = None
    """Agents that it may delegate or hand off to."""
    mcp_servers: list[Name] | None = None
    """The only MCP servers that it may use. It grants their resources and prompts; their tools still need a
    grant."""
    passes: list[Name] | Literal["own"] | None = None
    """The ceiling on tools for all agents below it; `own` is its own `tools`. Ceilings intersect down the
    chain, and no rule lifts one."""
    budget: Budget | list[Budget] | None = None
    """What it and all below it may spend, over all its tasks."""
    context: list[Name] = []
    """Protected items and secrets that it may be given."""
    capabilities: list[Name] = []
    """What it is good for. Read by the evaluator; it grants nothing."""

    _has_no_misplaced_key = validation.misplaced(
        **dict.fromkeys(Totalled.model_fields, "it goes in a budget, as in {tokens: 1000, per: context.user}")
    )

    @property
    def budgets(self) -> list[Budget]:
        return [self.budget] if isinstance(self.budget, Budget) else self.budget or []


class AgentSpec(AgentAuthority):
    """One agent's authority. A list that is not written leaves the matter to `default`."""

    nodes: list[Name] = []
    """The nodes of a graph, by name or glob, that are this one agent. A move among them is no delegation, and
    they share its ceilings and limits. It overrules the shape that mawl infers in LangGraph, ADK, Strands,
    Agent Framework and AutoGen's `GraphFlow`, and does nothing elsewhere. An exact name overrides a glob, and
    a later glob an earlier one. A node keeps its own name if it has an entry under `agents`, or if another
    enforcing policy mentions it. Rules must name the agent, not the node."""


class ServerSpec(Section):
    """An MCP server, known by how this process reaches it and never by the name it gives itself."""

    command: Name | None = None
    """A glob over the command line that starts it."""
    url: Name | None = None
    """A glob over its URL, whose last `/` may be left out. `*` also matches `/` and `.`, so write the host in
    full and end it with `/`."""
    trusted: bool = False
    """Whether its results are free of taint, and its tool annotations believed."""


class Breaker(Section):
    """Refuse a tool for a while once it has failed several times in a row.

    It counts across all processes that share the state store, even if the policy is changed.
    """

    failures: Annotated[int, Field(ge=1, strict=True), BeforeValidator(whole)]
    """How many failures in a row."""
    seconds: Amount = 30.0
    """How long the tool is then refused."""


class After(Section):
    """An earlier call that must have succeeded."""

    tool: Annotated[Name, BeforeValidator(validation.gate_tool)]
    """The tool that it called."""
    same: Same = []
    """Arguments that the two calls must agree on; `{mine: theirs}` where their names differ. Case matters,
    and an argument that is missing opens nothing."""
    when: ResultWhen = {}
    """Conditions that it surely met, on `result`, `result.NAME` or `args.NAME`, as in `{result.ok: {eq:
    true}}`. A result that is JSON text is also read as JSON."""
    within: Duration | None = None
    """How long ago it may have ended, in the run or in an earlier turn of its conversation."""
    once: bool = False
    """Whether it lets only one call through. A call that fails has used it; a refused one has not."""

    @property
    def pairs(self) -> list[tuple[str, str]]:
        """Each argument in `same`, as this call and the earlier one name it."""
        entries = self.same if isinstance(self.same, list) else [self.same]
        mappings = ({entry: entry} if isinstance(entry, str) else entry for entry in entries)
        return [
            (mine.removeprefix("args."), theirs.removeprefix("args."))
            for mapping in mappings
            for mine, theirs in mapping.items()
        ]

    def __hash__(self) -> int:
        return hash(self.tool)  # pydantic's own fails on the lists and mappings

    @model_validator(mode="before")
    @classmethod
    def _names_its_tool(cls, data: Any) -> Any:
        if isinstance(data, dict) and "tool" not in data and "tools" not in data:
            raise Invalid("a gate needs the key 'tool', as in {tool: check_fraud, same: [order_id]}")
        return data


class ToolSpec(Section):
    """A tool's manifest."""

    delegates_to: Name | None = None
    """The agent that this tool starts. The call is then decided as that delegation, once, on the tool's
    arguments and before its body runs. An unmarked one needs a tool grant, and then the delegation's."""
    needs: list[Name] = []
    """Capabilities that the delegated task calls for."""
    effects: list[Effect] | None = None
    """What it does. With none declared, it counts as side-effecting."""
    risk: Risk | None = None
    """How much harm it can do. Rules read it as `context.risk`."""
    after: Annotated[list[Name | After], BeforeValidator(validation.gates)] = []
    """Tools that must each have succeeded earlier in the run, for any agent. A name takes any such call, and
    a mapping says which."""
    targets: list[Argument] | None = None
    """The arguments that say whom or what it acts on. They are inferred if this is left out."""
    not_targets: list[Argument] = []
    """Arguments to leave out of the inferred ones."""
    output: Literal["trusted", "untrusted", "protected"] | None = None
    """`untrusted` results taint the caller; `trusted` ones do not, even from MCP; `protected` ones may go
    only to agents whose `context` names this tool."""
    input_schema: JsonSchema | None = None
    """A JSON Schema for its arguments. A `$ref` must point inside the schema."""
    output_schema: JsonSchema | None = None
    """The same, for its result."""
    timeout: Amount | None = None
    """Seconds after which its result is refused. The tool has run, and may have had its effect. When
    enforcing, a plain function with a timeout runs on a thread of its own, so it cannot use thread-bound
    objects such as a shared SQLite connection."""
    max_output_bytes: Count | None = None
    """The size past which its result is refused, after it has run."""
    breaker: Breaker | None = None
    """Refuse it for a while after several failures."""
    pin: str | None = None
    """The digest of an MCP tool's definition, from `mawl inspect mcp server`. Any other is refused."""
    secrets: list[Name] = []
    """Secrets that `secret://NAME` in its arguments may resolve to."""
    isolation: Literal["required"] | None = None
    """Refuse it unless it runs in an isolating sandbox."""

    _has_no_misplaced_key = validation.misplaced(
        **dict.fromkeys(("same", "once"), "it goes in a gate, as in after: [{tool: check, same: [order_id]}]")
    )

    @property
    def gates(self) -> list[After]:
        return [After.model_construct(tool=gate) if isinstance(gate, str) else gate for gate in self.after]


class Rule(Totalled):
    """Allow, deny or ask approval for the calls that match. It names one of tool, delegate, model or mcp."""

    id: Annotated[Name, AfterValidator(validation.rule_id)]
    """Unique, and recorded on the span. The names of built-in checks, such as `ceiling`, are taken."""
    effect: Literal["allow", "deny", "approve"]
    """`allow` adds a grant. `deny` refuses. `approve` asks a person, and never grants."""
    tool: Names | None = None
    """The tools that it covers. `"*"` does not cover delegations."""
    delegate: Names | None = None
    """It covers delegations to these agents."""
    model: Names | None = None
    """It covers calls of these models."""
    mcp: Names | None = None
    """It covers every call to these servers, named as in `mcp_servers`. `self` is this process."""
    agent: Names | None = None
    """The callers that it applies to; all of them if left out."""
    when: When = {}
    """Conditions, all required, such as `{args.amount: {gt: 100}}`."""
    reason: str | None = None
    """What the model is told."""

    @property
    def subject(self) -> str:
        return next(subject for subject in SUBJECTS if getattr(self, subject) is not None)

    @property
    def names(self) -> list[str]:
        """The tools, delegates, models or servers that it covers."""
        written = getattr(self, self.subject)
        return [written] if isinstance(written, str) else written

    @property
    def totals(self) -> list[str]:
        """The paths of its conditions that add up calls."""
        return [path for path in self.when if path == "count" or path.startswith("sum.")]

    @model_validator(mode="after")
    def _has_one_subject(self) -> Self:
        named = [subject for subject in SUBJECTS if getattr(self, subject) is not None]
        if not named:
            raise Invalid('a rule needs one of tool, delegate, model or mcp; `tool: "*"` is every tool')
        if len(named) > 1:
            raise Invalid(f"a rule has one subject, and this has {' and '.join(named)}; split it", named[1])
        if self.per is not None and not self.totals:
            raise Invalid("per needs a total; add a condition on sum.args.NAME or on count", "per")
        return self


class Limits(Section):
    """A limit that is not written does not apply.

    Delegating to an agent that is waiting further up the chain is refused as a loop, unless the task is new
    and `depth` is set.
    """

    depth: Count | None = None
    """Delegations and hand-offs in one chain, which is never over 200. A hand-back returns to the earlier
    agent's depth and authority."""
    fan_out: Count | None = None
    """Delegations started by one agent run."""
    tasks: Count | None = None
    """Delegations in one run."""
    repeats: Count | None = None
    """Calls of one tool or delegate with equal arguments, in one agent run."""
    retries: Count | None = None
    """Further tries of a tool or delegate that keeps failing, in one agent run."""
    output_bytes: Count | None = None
    """The size of any tool's result."""


class Monitor(Section):
    """Puts an event on a span, once in a run, when a measure passes its threshold."""

    threshold: Amount | None = None
    """It fires above this value. Each monitor has its own default."""
    stop: bool = False
    """Whether that call, and every later one in the run, is refused."""


class Price(Section):
    """US dollars for a million tokens. A kind of token with no rate of its own costs `input` or `output`."""

    input: Amount
    """Input tokens."""
    output: Amount
    """Output tokens, thinking included."""
    cache_read: Amount | None = None
    """Input tokens read from a cache."""
    cache_write: Amount | None = None
    """Input tokens written to a cache."""
    cache_write_1h: Amount | None = None
    """Those kept for an hour. If left out: twice `input` if `cache_write` is above `input`, and otherwise
    `cache_write`."""
    input_audio: Amount | None = None
    """Input tokens of audio."""
    output_audio: Amount | None = None
    """Output tokens of audio."""
    web_searches: Amount | None = None
    """US dollars for a thousand searches that the provider runs. 10 unless given. File searches cost 2.50."""


class Policy(Section):
    """Who may call what.

    In code, `Policy.model_validate({...})` makes the same checks of values as loading a file does, and raises
    pydantic's `ValidationError`. `docs/policy.md` is the guide.
    """

    version: Literal[1]
    """The version of this format."""
    name: str | None = None
    """Recorded on every decision, with a digest of the policy."""
    mode: Literal["enforce", "audit"] = "enforce"
    """`audit` decides and records, and blocks nothing, even on an error in the engine."""
    default: Literal["allow", "deny"] = "deny"
    """Whether an agent with no `tools` or `delegates_to` list has that grant."""
    agents: dict[Name, AgentSpec] = {}
    """By name or glob. Where several match, later ones override earlier ones key by key, and the exact name
    overrides all."""
    mcp_servers: dict[Name, ServerSpec] = {}
    """By a name of your choice. The first entry that fits a server names it."""
    tools: dict[Name, ToolSpec] = {}
    """By name or glob. Entries combine as those of `agents` do, except that `after` gates add up."""
    rules: list[Rule] = []
    """Which calls are allowed, denied or held for a person."""
    limits: Limits = Limits()
    """Bounds on the shape of a run."""
    monitors: dict[MonitorName, Monitor] = {}
    """Alarms, by what they measure."""
    prices: dict[Name, Price] = {}
    """Prices by the model's name as it is requested, or a glob. It may start with the provider, as LiteLLM's
    names do. They come before the built-in table."""
    approval_timeout: Amount = 300.0
    """Seconds to wait for an approver."""
    timezone: Timezone = "UTC"
    """Where the days of `resets` begin, such as Europe/Paris."""

    _is_this_version = version_check("policies")

    @field_validator("agents")
    @classmethod
    def _have_distinct_nodes(cls, agents: dict[str, AgentSpec]) -> dict[str, AgentSpec]:
        validation.nodes({name: spec.nodes for name, spec in agents.items()})
        return agents

    @field_validator("rules")
    @classmethod
    def _have_distinct_ids(cls, rules: list[Rule]) -> list[Rule]:
        seen: set[str] = set()
        for index, rule in enumerate(rules):
            if rule.id in seen:
                raise Invalid(f"an earlier rule has the id {rule.id!r} too", index, "id")
            seen.add(rule.id)
        return rules
