"""A policy's rules, compiled and indexed by the names that they apply to."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import cast, get_args

from mawl.decisions import Decision
from mawl.policy.conditions import MISSING, UNKNOWN, Condition, compile_conditions, dig
from mawl.policy.globs import is_glob, matcher
from mawl.policy.meters import Meter
from mawl.policy.provenance import lookup
from mawl.policy.provenance.targets import Target, values_at
from mawl.policy.request import Kind, Request
from mawl.policy.schema import Rule
from mawl.policy.sources import Sources
from mawl.policy.subjects import Facts, Grouping

Targets = Callable[[Request], list[Target]]
_CAPS = ("gt", "gte")
_TAINT = ("context.tainted", "context.injection")


@dataclass(frozen=True, slots=True)
class CompiledRule:
    position: int
    decision: Decision
    agents: Callable[[str], bool] | None
    conditions: tuple[Condition, ...]
    meters: dict[str, Meter]  # by the path of each condition on a total
    targets: Targets

    def holds(self, request: Request, facts: Facts) -> bool:
        """A condition that cannot be decided never helps a call: it is met only if the rule restricts."""
        for condition in self.conditions:
            if condition.source == "args":
                value = dig(request.arguments, condition.keys)
            elif condition.source == "context":
                value = dig(facts(request), condition.keys)
            elif condition.source == "origin":
                if request.origins_checked:
                    value = [(self.decision.verdict == "allow") == (condition.operator == "from")]
                else:
                    found = self.found(request, condition)
                    value = found and [one.vouched for one in found]
            elif condition.source == "targets":
                value = [UNKNOWN if one.value is None else one.value for one in self.targets(request)]
                if not value and condition.operator != "exists":
                    return False
                value = value or MISSING
            else:
                value = self.meters[condition.path].value(request)
            met = condition.test(value)
            if met is False or (met is None and self.decision.verdict == "allow"):
                return False
        return True

    def found(self, request: Request, condition: Condition) -> list[lookup.Found] | None:
        """Where each value of a `from` or `not_from` came from. None if there is no such argument."""
        known = request.found = request.found or {}
        if (key := id(condition)) not in known:
            sources = cast(Sources, condition.operand)
            values = values_at(request.arguments, condition.keys) if condition.keys else self.targets(request)
            known[key] = values and [lookup.look_up(request, value, sources) for value in values]
        return cast(list[lookup.Found] | None, known[key])

    def may_hold(self, request: Request, facts: Facts) -> bool:
        """For calls that will not be seen, whose arguments, totals and taint are unknown."""
        known = (c for c in self.conditions if c.source == "context" and c.path not in _TAINT)
        return all(condition.test(dig(facts(request), condition.keys)) is not False for condition in known)

    def explained(self, request: Request) -> Decision:
        """Its decision on a call that it holds for, with the totals and origins that it went by."""
        decision = self._with_origins(request) if request.found else self.decision
        if not self.meters:
            return decision
        tests = {c.path: c.test for c in self.conditions if c.path in self.meters and c.operator in _CAPS}
        said = (self.meters[path].explain(request, test) for path, test in tests.items())
        return replace(decision, detail=" ".join(filter(None, said)) or None)

    def _with_origins(self, request: Request) -> Decision:
        at_fault = [
            one
            for condition in self.conditions
            if condition.source == "origin"
            for one in self.found(request, condition)
            or [lookup.Found(Target(condition.keys, None), {}, None)]
            if one.vouched is not (condition.operator == "not_from")
        ]
        if not at_fault:
            return self.decision
        traced = lookup.trace(request.actor, at_fault)
        said = self.decision.reason, lookup.explain(traced, is_full=lookup.is_full(request.actor))
        return replace(self.decision, reason=" ".join(filter(None, said)), traced=traced)

    @property
    def reads_origins(self) -> bool:
        return any(condition.source == "origin" for condition in self.conditions)

    @property
    def reads_taint(self) -> bool:
        return any(condition.path in _TAINT for condition in self.conditions)


class RuleIndex:
    def __init__(
        self, rules: Iterable[tuple[Rule, Decision]], timezone: str, facts: Facts, targets: Targets
    ) -> None:
        self.all: list[CompiledRule] = []
        self._named: dict[tuple[Kind, str], list[CompiledRule]] = defaultdict(list)
        self._globbed: dict[Kind, list[tuple[str, Callable[[str], bool], CompiledRule]]] = defaultdict(list)
        for position, (rule, decision) in enumerate(rules):
            agents = None if rule.agent is None else matcher(rule.agent)
            conditions = compile_conditions(rule.when)
            totals = (condition for condition in conditions if condition.source in ("sum", "count"))
            meters = {c.path: Meter(rule, c, Grouping.of(rule, timezone), facts) for c in totals}
            compiled = CompiledRule(position, decision, agents, conditions, meters, targets)
            self.all.append(compiled)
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
