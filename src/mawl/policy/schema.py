"""The policy file, format version 1. `docs/policy.md` is its reference."""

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
When = Annotated[Conditions, AfterValidator(validation.rule_when), WithJsonSchema(validation.WHEN_SCHEMA)]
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
    """`run`, `conversation`, `all`, or `context.*` and `args.*` paths; always within the tenant."""
    within: Duration | None = None
    """A sliding window, such as 30s, 10m, 24h or 7d."""
    resets: Annotated[Period, BeforeValidator(validation.period)] | None = None
    """A calendar window, in the policy's `timezone`."""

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
    model_calls: Count | None = None
    tokens: Count | None = None
    cost_usd: Amount | None = None
    seconds: Amount | None = None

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
    """The only MCP servers that it may use."""
    passes: list[Name] | Literal["own"] | None = None
    """The ceiling on tools for all agents below it; `own` is its own `tools`."""
    budget: Budget | list[Budget] | None = None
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
    """The nodes of a graph that are this one agent. A move among them is no delegation."""


class ServerSpec(Section):
    """An MCP server, known by how this process reaches it and never by the name it gives itself."""

    command: Name | None = None
    """A glob over the command line that starts it."""
    url: Name | None = None
    """A glob over its URL."""
    trusted: bool = False
    """Whether its results are free of taint, and its tool annotations believed."""


class Breaker(Section):
    """Refuse a tool for a while once it has failed several times in a row."""

    failures: Annotated[int, Field(ge=1, strict=True), BeforeValidator(whole)]
    seconds: Amount = 30.0


class After(Section):
    """An earlier call that must have succeeded."""

    tool: Annotated[Name, BeforeValidator(validation.gate_tool)]
    same: Same = []
    """Arguments that the two calls must agree on; `{mine: theirs}` where their names differ."""
    when: ResultWhen = {}
    """Conditions on the earlier call, such as `{result.ok: {eq: true}}`."""
    within: Duration | None = None
    """How recent it must be."""
    once: bool = False
    """Whether each earlier call lets only one through."""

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
    """The agent that this tool starts. The call is then decided as that delegation."""
    needs: list[Name] = []
    """Capabilities that the delegated task calls for."""
    effects: list[Effect] | None = None
    """What it does. With none declared, it counts as side-effecting."""
    risk: Risk | None = None
    after: Annotated[list[Name | After], BeforeValidator(validation.gates)] = []
    """Tools that must have succeeded earlier."""
    targets: list[Argument] | None = None
    """The arguments that say whom or what it acts on. They are inferred if this is left out."""
    not_targets: list[Argument] = []
    """Arguments to leave out of the inferred ones."""
    output: Literal["trusted", "untrusted", "protected"] | None = None
    """`untrusted` results taint; `protected` ones stay with the agent that fetched them."""
    input_schema: JsonSchema | None = None
    output_schema: JsonSchema | None = None
    timeout: Amount | None = None
    """Seconds."""
    max_output_bytes: Count | None = None
    breaker: Breaker | None = None
    pin: str | None = None
    """The digest of an MCP tool's definition. The tool is refused if its definition has another."""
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
    effect: Literal["allow", "deny", "approve"]
    tool: Names | None = None
    delegate: Names | None = None
    model: Names | None = None
    mcp: Names | None = None
    """Servers, by their names in `mcp_servers`."""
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
    depth: Count | None = None
    """Delegations and hand-offs in one chain."""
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
    threshold: Amount | None = None
    """It fires above this value. Each monitor has its own default."""
    stop: bool = False
    """Whether firing stops the run."""


class Price(Section):
    """US dollars for a million tokens. A kind of token with no rate of its own costs `input` or `output`."""

    input: Amount
    output: Amount
    cache_read: Amount | None = None
    cache_write: Amount | None = None
    cache_write_1h: Amount | None = None
    input_audio: Amount | None = None
    output_audio: Amount | None = None
    web_searches: Amount | None = None
    """US dollars for a thousand searches that the provider runs. 10 unless it is given."""


class Policy(Section):
    """Who may call what. Build one in code with `Policy.model_validate({...})`."""

    version: Literal[1]
    name: str | None = None
    mode: Literal["enforce", "audit"] = "enforce"
    default: Literal["allow", "deny"] = "deny"
    agents: dict[Name, AgentSpec] = {}
    mcp_servers: dict[Name, ServerSpec] = {}
    tools: dict[Name, ToolSpec] = {}
    rules: list[Rule] = []
    limits: Limits = Limits()
    monitors: dict[MonitorName, Monitor] = {}
    prices: dict[Name, Price] = {}
    """Prices by model, for `cost_usd` budgets. They come before the built-in table."""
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
