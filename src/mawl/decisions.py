"""What the engine answers, and the exception that carries a refusal."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Literal, NamedTuple

Verdict = Literal["allow", "deny", "approve"]
STOPPED = "stopped"  # stands where a rule's id would, when `mawl stop` has refused a call
_DENIAL = re.compile(r"The .{1,300}? was denied by policy \(")


class Check(StrEnum):
    """The engine's built-in checks. They stand where a rule's id would, so no rule may take their names."""

    GRANT = "grant"
    """Allowed: the agent's own list has it."""
    DEFAULT = "default"
    """Allowed by `default: allow`, or as a call that needs no grant."""
    NO_GRANT = "no-grant"
    """Neither the agent's list nor a rule allows it."""
    SERVER = "mcp-server"
    """The agent may not use that MCP server."""
    CEILING = "ceiling"
    """An agent further up the chain does not pass this tool on."""
    AFTER = "after"
    """A call that must come first has not succeeded."""
    LOOP = "loop"
    """That agent is already waiting further up the chain."""
    CONTEXT = "context"
    """It would give a protected item to an agent that is not granted it."""
    SECRET = "secret"
    """It refers to a secret that is not granted or not set, or its result shows one."""
    DEPTH = "limit.depth"
    FAN_OUT = "limit.fan_out"
    TASKS = "limit.tasks"
    REPEATS = "limit.repeats"
    RETRIES = "limit.retries"
    OUTPUT_SIZE = "limit.output_bytes"
    TOOL_CALLS = "budget.tool_calls"
    MODEL_CALLS = "budget.model_calls"
    TOKENS = "budget.tokens"
    COST = "budget.cost_usd"
    SECONDS = "budget.seconds"
    INPUT_SCHEMA = "manifest.input_schema"
    OUTPUT_SCHEMA = "manifest.output_schema"
    TIMEOUT = "manifest.timeout"
    BREAKER = "manifest.breaker"
    PIN = "manifest.pin"
    ISOLATION = "manifest.isolation"
    MONITOR = "monitor"
    """A monitor has stopped the run."""
    STATE = "state.unavailable"
    """The call needs the state store, which cannot be used."""
    ENGINE_ERROR = "engine-error"
    """The policy could not be applied to the call."""


class Traced(NamedTuple):
    """An argument that a rule went by, and the result that its value was in, if that is known."""

    argument: str
    is_link: bool = False  # the value is a link inside that argument
    tool: str = ""
    span: str = ""


@dataclass(frozen=True, slots=True)
class Decision:
    """A verdict and where it came from. No field but `detail` ever holds an argument's value."""

    verdict: Verdict
    rule: str | None = None
    reason: str | None = None
    policy: str | None = None
    digest: str | None = None
    enforced: bool = False
    # For the caller, and kept off spans and logs: a total can give away an earlier call's amount.
    detail: str | None = field(default=None, compare=False)
    traced: tuple[Traced, ...] = ()

    def __hash__(self) -> int:
        return hash(self.rule)  # it keys a cache on each call, and hashing every field would show

    @property
    def blocks(self) -> bool:
        return self.enforced and self.verdict == "deny"


class PolicyDenied(Exception):
    """A policy refused a call. Its message is written for the model to read."""

    def __init__(self, decision: Decision, subject: str = "The call") -> None:
        super().__init__(decision, subject)
        self.decision = decision
        self.subject = subject

    def __str__(self) -> str:
        because = f": {self.decision.reason}" if self.decision.reason else "."
        detail = f" {self.decision.detail}" if self.decision.detail else ""
        return f"{self.subject} was denied by policy ({self.decision.rule}){because}{detail}"


def reads_as_denial(result: object) -> bool:
    """Whether a tool's result is a denial's message, from this process or from a server's."""
    return isinstance(result, str) and _DENIAL.match(result) is not None


def denial_in(error: BaseException) -> PolicyDenied | None:
    """The refusal behind an error. Frameworks and task groups wrap what is raised inside them."""
    suspects, seen = [error], set()
    while suspects:
        suspect = suspects.pop()
        if isinstance(suspect, PolicyDenied):
            return suspect
        if id(suspect) not in seen:
            seen.add(id(suspect))
            suspects += suspect.exceptions if isinstance(suspect, BaseExceptionGroup) else ()
            suspects += [suspect.__cause__] if suspect.__cause__ else ()
    return None


def engine_error(error: Exception, name: str) -> PolicyDenied:
    """The refusal of a call to which the policy could not be applied."""
    reason = f"The policy could not be applied ({type(error).__name__})."
    return PolicyDenied(Decision("deny", Check.ENGINE_ERROR.value, reason, enforced=True), f"The call {name}")
