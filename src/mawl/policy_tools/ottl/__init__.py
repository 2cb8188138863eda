"""A policy's stateless part as OTTL, so that a Collector can flag the calls of apps that do not run mawl.

It takes the engine's steps with three answers where the engine has two, since a span may not show the
caller or the arguments. A call is flagged `deny` only if the engine would deny it whatever is not shown.
"""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from mawl import semconv as sc
from mawl.decisions import Check
from mawl.policy.conditions import Condition, compile_conditions
from mawl.policy.schema import Policy, Rule
from mawl.policy_tools.ottl import calls
from mawl.policy_tools.ottl.calls import AGENT, KIND, NAME, TOOL
from mawl.policy_tools.ottl.language import (
    FALSE,
    TRUE,
    Untranslatable,
    all_of,
    any_of,
    assign,
    attribute,
    equals,
    literal,
    negated,
    variable,
)
from mawl.policy_tools.ottl.operators import NEVER_KNOWN, OPERATORS, Answers
from mawl.policy_tools.ottl.patterns import named

__all__ = ["Omission", "Translation"]

PROCESSOR = "transform/policy"
YES, MAYBE, NO = "yes", "maybe", "no"
_HOLDS, _GRANT = variable("holds"), variable("grant")
_NO_AGENT = equals(AGENT, None)

_TARGETS = "the gate works out which arguments are targets"
_EARLIER = "it depends on other calls"
_CHAIN = "a span does not show the agents above the caller"
_SERVER = "a span does not show how an MCP server was reached"
_GATE = "only mawl, inside the app, can see this"
_CONTEXT = {"tainted": _EARLIER, "injection": _EARLIER, "chain": _CHAIN, "depth": _CHAIN, "mcp": _SERVER}
_AGENT_KEYS = {"passes": _CHAIN, "budget": _EARLIER, "mcp_servers": _SERVER, "nodes": _GATE}
_TOOL_KEYS = {
    **dict.fromkeys(("after", "breaker"), _EARLIER),
    **dict.fromkeys(("input_schema", "output_schema"), "the Collector cannot check a JSON Schema"),
    **dict.fromkeys(("timeout", "max_output_bytes", "pin", "secrets", "isolation"), _GATE),
}


@dataclass(frozen=True, slots=True)
class Omission:
    """A part of the policy that the Collector does not check."""

    at: tuple[str | int, ...]
    what: str
    reason: str


class Translation:
    def __init__(self, policy: Policy, services: Sequence[str] = ()) -> None:
        self._policy = policy
        self._read: set[object] = set()
        self.omissions = list(_stateful(policy))
        self.selection = calls.selection(services)
        self.statements = [*calls.read(policy), *self._standing()]
        for index, rule in enumerate(policy.rules):
            self.statements += self._rule(index, rule)
        self.statements += self._verdict()

    def config(self) -> dict[str, Any]:
        """A Collector configuration, to be merged over collector-config/collector.yaml."""
        group = {"context": "span", "conditions": [self.selection], "statements": self.statements}
        return {
            # Silent, since arguments that are no JSON are common, and each would be logged.
            "processors": {PROCESSOR: {"error_mode": "silent", "trace_statements": [group]}},
            "service": {"pipelines": {"traces/intake": {"processors": ["memory_limiter", PROCESSOR]}}},
        }

    def _standing(self) -> Iterator[str]:
        """The grant that a call has with no rule's help."""
        by_default = TRUE if self._policy.default == "allow" else FALSE
        yield from assign(_GRANT, literal(YES))
        for kind, key in (("tool", "tools"), ("delegate", "delegates_to")):
            this_kind, granted = equals(KIND, kind), variable("listed")
            lists = [
                (applies, by_default if listed is None else named(NAME, listed))
                for applies, listed in calls.overrides(self._policy.agents, key, AGENT)
            ]
            yield from assign(granted, by_default, this_kind)
            for applies, has_it in lists:
                yield from assign(granted, FALSE, this_kind, applies)
                yield from assign(granted, TRUE, this_kind, applies, has_it)
            yield from assign(_GRANT, literal(NO), this_kind, equals(granted, False))
            # With no caller on the span, only what every agent or no agent may do is certain.
            everyone = [by_default, *(has_it for _, has_it in lists)]
            someone = TRUE if kind == "delegate" else any_of(*everyone)  # a root agent needs no grant
            yield from assign(_GRANT, literal(MAYBE), this_kind, _NO_AGENT, someone)
            yield from assign(_GRANT, literal(YES), this_kind, _NO_AGENT, all_of(*everyone))
            yield from assign(_GRANT, literal(NO), this_kind, _NO_AGENT, negated(someone))
        yield from assign(_GRANT, literal(MAYBE), equals(_GRANT, NO), calls.MAY_DELEGATE)

    def _rule(self, index: int, rule: Rule) -> Iterator[str]:
        sure, possible = equals(_HOLDS, YES), f"{_HOLDS} != {literal(NO)}"
        callers = TRUE if rule.agent is None else any_of(_NO_AGENT, named(AGENT, rule.agent))
        yield from assign(_HOLDS, literal(NO))
        yield from assign(_HOLDS, literal(MAYBE if rule.mcp else YES), _subject(rule), callers)
        if rule.mcp:
            self.omissions.append(Omission(("rules", index, "mcp"), f"rule {rule.id}", _SERVER))
        if rule.tool and rule.effect != "allow" and "*" in _names(rule.tool):
            yield from assign(_HOLDS, literal(MAYBE), sure, calls.MAY_DELEGATE, negated(_through(rule.tool)))
        if rule.agent is not None:
            yield from assign(_HOLDS, literal(MAYBE), sure, _NO_AGENT)
        for condition in compile_conditions(rule.when):
            try:
                reading, (known, met, unmet) = self._condition(condition)
            except Untranslatable as error:
                at = ("rules", index, "when", condition.path, condition.operator)
                self.omissions.append(Omission(at, f"rule {rule.id}, {condition.path}", str(error)))
                reading, (known, met, unmet) = [], NEVER_KNOWN
            yield from reading
            # As in the engine, a value that is undecided meets a rule only if the rule restricts.
            fails = negated(met) if rule.effect == "allow" else unmet
            yield from assign(_HOLDS, literal(NO), possible, known, fails)
            yield from assign(_HOLDS, literal(MAYBE), sure, negated(known))
        if rule.effect == "allow":
            yield from assign(_GRANT, literal(MAYBE), possible, equals(_GRANT, NO))
            yield from assign(_GRANT, literal(YES), sure)
            return
        for answer in (YES, MAYBE):
            first = _first(rule.effect, answer)
            yield from assign(first, literal(rule.id), equals(_HOLDS, answer), equals(first, None))

    def _condition(self, condition: Condition) -> tuple[list[str], Answers]:
        """The statements that must come first, and the tests."""
        if condition.source in ("origin", "targets"):
            raise Untranslatable(_EARLIER if condition.source == "origin" else _TARGETS)
        keys, build = condition.keys, OPERATORS[condition.operator]
        if condition.source in ("sum", "count"):
            raise Untranslatable(_EARLIER)
        if condition.source == "args":
            answers, shown = build(calls.argument(keys), condition.operand), calls.is_shown(keys)
            steps = [keys[: end + 1] for end in range(len(keys)) if keys[: end + 1] not in self._read]
            self._read.update(steps)
            reading = [statement for step in steps for statement in calls.read_argument(step)]
            return reading, answers._replace(known=all_of(shown, answers.known))
        if keys == ("agent",):
            answers = build(AGENT, condition.operand)
            return [], answers._replace(known=all_of(negated(_NO_AGENT), answers.known))
        if keys in (("risk",), ("effects",)):
            return self._declared(condition)
        raise Untranslatable(_CONTEXT.get(keys[0], _GATE))

    def _declared(self, condition: Condition) -> tuple[list[str], Answers]:
        """What the policy says of a tool is known now, so the engine's own test can be asked."""
        place = variable(condition.path)
        entries = list(calls.overrides(self._policy.tools, condition.keys[0], TOOL))
        values = {json.dumps(value): value for _, value in entries if value is not None}
        if not values:
            raise Untranslatable("the policy declares it for no tool, and a span does not show it")
        reading = [
            s for applies, value in entries for s in assign(place, literal(json.dumps(value)), applies)
        ]
        met, unmet = (
            equals(place, *(text for text, value in values.items() if condition.test(value) is answer))
            for answer in (True, False)
        )
        return reading, Answers(equals(place, *values), met, unmet)

    def _verdict(self) -> Iterator[str]:
        """The engine's steps from last to first, so that an earlier one overwrites a later."""
        no_grant = literal(Check.NO_GRANT.value)
        steps = (
            ("undecided", _first("approve", MAYBE), None),
            ("approve", _first("approve", YES), None),
            ("undecided", no_grant, equals(_GRANT, MAYBE)),
            ("undecided", _first("deny", MAYBE), None),
            ("deny", no_grant, equals(_GRANT, NO)),
            ("deny", _first("deny", YES), None),
        )
        for verdict, rule, test in steps:
            yield from assign(attribute(sc.FLAG_DECISION), literal(verdict), test or f"{rule} != nil")
            yield from assign(attribute(sc.FLAG_RULE), rule, test or f"{rule} != nil")
        if self._policy.name:
            flagged = f"{attribute(sc.FLAG_DECISION)} != nil"
            yield from assign(attribute(sc.FLAG_POLICY), literal(self._policy.name), flagged)


def _first(effect: str, answer: str) -> str:
    """Holds the id of the first rule with this effect that surely, or that maybe, holds."""
    return variable(f"{effect} {answer}")


def _subject(rule: Rule) -> str:
    if rule.subject == "mcp":  # a framework's span need not say that its tool is an MCP server's
        return f"{TOOL} != nil" if rule.effect == "allow" else f"{attribute(sc.MCP_METHOD)} != nil"
    direct = all_of(equals(KIND, rule.subject), named(NAME, rule.names))
    if rule.tool is None or rule.effect == "allow":
        return direct
    return any_of(direct, all_of(equals(KIND, "delegate"), _through(rule.tool)))


def _through(tools: str | list[str]) -> str:
    """A rule about a tool restricts a delegation made through it, unless it is about every tool."""
    return named(TOOL, [pattern for pattern in _names(tools) if pattern != "*"])


def _names(written: str | list[str]) -> list[str]:
    return [written] if isinstance(written, str) else written


def _stateful(policy: Policy) -> Iterator[Omission]:
    """The checks that come before any rule. None of them can be made on one span."""
    sections: list[tuple[str, dict[str, Any], dict[str, str]]] = [
        ("agents", policy.agents, _AGENT_KEYS),
        ("tools", policy.tools, _TOOL_KEYS),
    ]
    found = [
        ((section, name, key), reason)
        for section, specs, reasons in sections
        for name, spec in specs.items()
        for key, reason in reasons.items()
        if key in spec.model_dump(exclude_defaults=True)
    ]
    protected = [name for name, spec in policy.tools.items() if spec.output == "protected"]
    limits = policy.limits.model_dump(exclude_none=True)
    for at, reason in (
        *found,
        *((("tools", name, "output"), _EARLIER) for name in protected),
        *((("limits", key), _GATE if key == "output_bytes" else _EARLIER) for key in limits),
        *((("monitors", name), _EARLIER) for name in policy.monitors),
    ):
        yield Omission(at, ".".join(at), reason)
