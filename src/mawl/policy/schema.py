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
When = Annotated[
    dict[str, dict[str, Any]], AfterValidator(validation.when), WithJsonSchema(validation.WHEN_SCHEMA)
]

SUBJECTS = ("tool", "delegate", "model", "mcp")


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True)


class Budget(Section):
    """What an agent and everything below it may spend in one run."""

    tool_calls: Count | None = None
    model_calls: Count | None = None
    tokens: Count | None = None
    cost_usd: Amount | None = None
    seconds: Amount | None = None


class AgentSpec(Section):
    """One agent's authority. A list that is not written leaves the matter to `default`."""

    tools: list[Name] | None = None
    """Tools that it may call."""
    delegates_to: list[Name] | None = None
    """Agents that it may delegate or hand off to."""
    mcp_servers: list[Name] | None = None
    """The only MCP servers that it may use."""
    passes: list[Name] | Literal["own"] | None = None
    """The ceiling on tools for all agents below it; `own` is its own `tools`."""
    budget: Budget | None = None
    context: list[Name] = []
    """Protected items and secrets that it may be given."""
    capabilities: list[Name] = []
    """What it is good for. Read by the evaluator; it grants nothing."""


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


class ToolSpec(Section):
    """A tool's manifest."""

    delegates_to: Name | None = None
    """The agent that this tool starts. The call is then decided as that delegation."""
    needs: list[Name] = []
    """Capabilities that the delegated task calls for."""
    effects: list[Effect] | None = None
    """What it does. With none declared, it counts as side-effecting."""
    risk: Risk | None = None
    after: list[Name] = []
    """Tools that must have succeeded earlier in the run."""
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


class Rule(Section):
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

    @model_validator(mode="after")
    def _has_one_subject(self) -> Self:
        named = [subject for subject in SUBJECTS if getattr(self, subject) is not None]
        if not named:
            raise Invalid('a rule needs one of tool, delegate, model or mcp; `tool: "*"` is every tool')
        if len(named) > 1:
            raise Invalid(f"a rule has one subject, and this has {' and '.join(named)}; split it", named[1])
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
    """US dollars for a million tokens."""

    input: Amount
    output: Amount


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

    _is_this_version = version_check("policies")

    @field_validator("rules")
    @classmethod
    def _have_distinct_ids(cls, rules: list[Rule]) -> list[Rule]:
        seen: set[str] = set()
        for index, rule in enumerate(rules):
            if rule.id in seen:
                raise Invalid(f"an earlier rule has the id {rule.id!r} too", index, "id")
            seen.add(rule.id)
        return rules
