"""The policy file, format version 1. `docs/policy.md` is its reference."""

from __future__ import annotations

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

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
Count = Annotated[int, Field(ge=0, strict=True)]
Amount = Annotated[float, Field(ge=0, allow_inf_nan=False, strict=True)]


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

    tools: list[str] | None = None
    """Tools that it may call."""
    delegates_to: list[str] | None = None
    """Agents that it may delegate or hand off to."""
    mcp_servers: list[str] | None = None
    """The only MCP servers that it may use."""
    passes: list[str] | Literal["own"] | None = None
    """The ceiling on tools for all agents below it; `own` is its own `tools`."""
    budget: Budget | None = None
    context: list[str] = []
    """Protected items and secrets that it may be given."""
    capabilities: list[str] = []
    """What it is good for. Read by the evaluator; it grants nothing."""


class ServerSpec(Section):
    """An MCP server, known by how this process reaches it and never by the name it gives itself."""

    command: str | None = None
    """A glob over the command line that starts it."""
    url: str | None = None
    """A glob over its URL."""
    trusted: bool = False
    """Whether its results are free of taint, and its tool annotations believed."""


class Breaker(Section):
    """Refuse a tool for a while once it has failed several times in a row."""

    failures: Annotated[int, Field(ge=1, strict=True)]
    seconds: Amount = 30.0


class ToolSpec(Section):
    """A tool's manifest."""

    delegates_to: str | None = None
    """The agent that this tool starts. The call is then decided as that delegation."""
    needs: list[str] = []
    """Capabilities that the delegated task calls for."""
    effects: list[Effect] | None = None
    """What it does. With none declared, it counts as side-effecting."""
    risk: Risk | None = None
    after: list[str] = []
    """Tools that must have succeeded earlier in the run."""
    output: Literal["trusted", "untrusted", "protected"] | None = None
    """`untrusted` results taint; `protected` ones stay with the agent that fetched them."""
    input_schema: dict[str, Any] | None = None
    output_schema: dict[str, Any] | None = None
    timeout: Amount | None = None
    """Seconds."""
    max_output_bytes: Count | None = None
    breaker: Breaker | None = None
    pin: str | None = None
    """The digest of an MCP tool's definition. The tool is refused if its definition has another."""
    secrets: list[str] = []
    """Secrets that `secret://NAME` in its arguments may resolve to."""
    isolation: Literal["required"] | None = None
    """Refuse it unless it runs in an isolating sandbox."""


class Rule(Section):
    """Allow, deny or ask approval for the calls that match. It names one of tool, delegate, model or mcp."""

    id: str
    effect: Literal["allow", "deny", "approve"]
    tool: str | list[str] | None = None
    delegate: str | list[str] | None = None
    model: str | list[str] | None = None
    mcp: str | list[str] | None = None
    """Servers, by their names in `mcp_servers`."""
    agent: str | list[str] | None = None
    """The callers that it applies to; all of them if left out."""
    when: dict[str, dict[str, Any]] = {}
    """Conditions, all required, such as `{args.amount: {gt: 100}}`."""
    reason: str | None = None
    """What the model is told."""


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
    agents: dict[str, AgentSpec] = {}
    mcp_servers: dict[str, ServerSpec] = {}
    tools: dict[str, ToolSpec] = {}
    rules: list[Rule] = []
    limits: Limits = Limits()
    monitors: dict[MonitorName, Monitor] = {}
    prices: dict[str, Price] = {}
    """Prices by model, for `cost_usd` budgets. They come before the built-in table."""
    approval_timeout: Amount = 300.0
    """Seconds to wait for an approver."""
