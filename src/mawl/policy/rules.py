"""A policy's rules, compiled and indexed by the names that they apply to."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from decimal import Decimal
from typing import get_args

from mawl.decisions import Decision
from mawl.policy.conditions import MISSING, Condition, compile_conditions, dig, number
from mawl.policy.globs import is_glob, matcher
from mawl.policy.request import Kind, Request
from mawl.policy.schema import Rule
from mawl.state.model import add

Facts = Callable[[Request], dict[str, object]]


@dataclass(frozen=True, slots=True)
class CompiledRule:
    position: int
    decision: Decision
    agents: Callable[[str], bool] | None
    conditions: tuple[Condition, ...]

    def holds(self, request: Request, facts: Facts) -> bool:
        """A condition that cannot be decided never helps a call: it is met only if the rule restricts."""
        for condition in self.conditions:
            if condition.source == "args":
                value = dig(request.arguments, condition.keys)
            elif condition.source == "context":
                value = dig(facts(request), condition.keys)
            else:
                value = total(request, condition.keys)
            met = condition.test(value)
            if met is False or (met is None and self.decision.verdict == "allow"):
                return False
        return True


def amount(request: Request, keys: tuple[str, ...]) -> Decimal | None:
    """An argument as a decimal, so that sums of money come out as people would add them."""
    value = number(dig(request.arguments, keys))
    return None if value is None else Decimal(str(value) if isinstance(value, float) else value)


def total(request: Request, keys: tuple[str, ...]) -> object:
    this = amount(request, keys)
    return MISSING if this is None else add(this, request.state.sums.get((request.name, *keys), 0))


class RuleIndex:
    def __init__(self, rules: Iterable[tuple[Rule, Decision]]) -> None:
        self._named: dict[tuple[Kind, str], list[CompiledRule]] = defaultdict(list)
        self._globbed: dict[Kind, list[tuple[str, Callable[[str], bool], CompiledRule]]] = defaultdict(list)
        for position, (rule, decision) in enumerate(rules):
            agents = None if rule.agent is None else matcher(rule.agent)
            compiled = CompiledRule(position, decision, agents, compile_conditions(rule.when))
            for kind in get_args(Kind):
                patterns = getattr(rule, kind) or []
                for pattern in [patterns] if isinstance(patterns, str) else patterns:
                    if is_glob(pattern):
                        self._globbed[kind].append((pattern, matcher(pattern), compiled))
                    else:
                        self._named[kind, pattern].append(compiled)

    def about(self, kind: Kind, name: str, *, catch_all: bool = True) -> list[CompiledRule]:
        return self._named.get((kind, name), []) + [
            rule
            for pattern, matches, rule in self._globbed[kind]
            if matches(name) and (catch_all or pattern != "*")
        ]

    def about_any(self, kind: Kind) -> list[CompiledRule]:
        named = [rule for (of, _), rules in self._named.items() if of == kind for rule in rules]
        return named + [rule for _, _, rule in self._globbed[kind]]
