"""What follows from conditions alone: whether a value can meet them, and whether a rule hides another."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from heapq import merge
from itertools import pairwise
from typing import Any

from mawl.policy import windows
from mawl.policy.conditions import OPERATORS, compile_test
from mawl.policy.globs import covers, is_glob
from mawl.policy.schema import Rule
from mawl.policy_tools.patterns import Patterns
from mawl.policy_tools.reach import listed

Tests = Mapping[str, Any]
_BOUNDS = {"gt", "gte", "lt", "lte"}


class Shadows:
    """Finds the rule that hides another, among the few that could.

    A rule hides only those that repeat its caller and its conditions, so it is filed under the rarest one.
    """

    def __init__(self, rules: list[Rule]) -> None:
        self._rules = rules
        self._ranges = list(map(_ranges, rules))
        needs = list(map(_needs, rules))
        frequency = Counter(need for found in needs for need in found)
        self._filed: dict[object, list[int]] = defaultdict(list)
        for position, rule in enumerate(rules):
            rarest = min(needs[position], key=frequency.__getitem__, default=None)
            for name in rule.names:
                self._filed[rule.subject, name, rarest].append(position)
        self._names = Patterns(name for rule in rules for name in rule.names)

    def over(self, index: int) -> Rule | None:
        """Every deny rule is tried before the others; within one effect, the file's order holds."""
        rule = self._rules[index]
        has = [None, *listed(rule.agent)[:1], *((path,) for path in rule.when), *_tests(rule.when)]
        names = self._names.overlapping(rule.names[0])
        for position in merge(
            *(self._filed.get((rule.subject, name, one), ()) for name in names for one in has)
        ):
            other = self._rules[position]
            is_ahead = position < index if other.effect == rule.effect else other.effect == "deny"
            if is_ahead and self._is_as_wide(position, index) and shadows(other, rule):
                return other
        return None

    def _is_as_wide(self, position: int, index: int) -> bool:
        """A quick first test, for a long ladder of thresholds."""
        inner = self._ranges[index]
        for path, (low, high) in self._ranges[position].items():
            if path in inner and (low > inner[path][0] or high < inner[path][1]):
                return False
        return True


def _ranges(rule: Rule) -> dict[str, tuple[float, float]]:
    """The two ends of each condition that is only bounds, and that some number meets."""
    ends = {
        path: (
            max(tests.get("gt", -math.inf), tests.get("gte", -math.inf)),
            min(tests.get("lt", math.inf), tests.get("lte", math.inf)),
        )
        for path, tests in rule.when.items()
        if tests.keys() <= _BOUNDS
    }
    return {path: (low, high) for path, (low, high) in ends.items() if low < high}


def _needs(rule: Rule) -> list[object]:
    """What any rule that it hides has too. A bound may be implied by another, so only its path is needed."""
    bounded = [path for path, tests in rule.when.items() if tests and tests.keys() <= _BOUNDS]
    agents = listed(rule.agent)
    return [
        *(agents if len(agents) == 1 and not is_glob(agents[0]) else ()),
        *((path,) for path in bounded),
        *_tests({path: tests for path, tests in rule.when.items() if path not in bounded}),
    ]


def _tests(when: Mapping[str, Tests]) -> list[tuple[str, str, str]]:
    return [(path, name, repr(operand)) for path, tests in when.items() for name, operand in tests.items()]


def shadows(first: Rule, rule: Rule) -> bool:
    """Whether every call that `rule` matches is matched by `first`."""
    if not (_has_names(first, rule) and _has_agents(first, rule)):
        return False
    for path in first.totals:
        if not _adds_up_as_much(first, rule, path):
            return False
        # A larger total passes every lower bound that a smaller one does, and nothing else is certain.
        if not (first.when[path].keys() <= {"gt", "gte"} or _adds_up_as_much(rule, first, path)):
            return False
    return all(_implied(tests, rule.when.get(path, {})) for path, tests in first.when.items())


def _has_names(wide: Rule, rule: Rule) -> bool:
    return wide.subject == rule.subject and all(covers(wide.names, name) for name in rule.names)


def _has_agents(wide: Rule, rule: Rule) -> bool:
    return all(covers(wide.agent or "*", name) for name in listed(rule.agent or "*"))


def _adds_up_as_much(wide: Rule, rule: Rule, path: str) -> bool:
    """Whether every call in the rule's total is in that of `wide`."""
    if wide.within:
        lasts = rule.within is not None and windows.seconds(wide.within) >= windows.seconds(rule.within)
    else:
        lasts = wide.resets in (None, rule.resets) or rule.resets == "daily"
    callers = path != "count" or _has_agents(wide, rule)
    return wide.per_paths == rule.per_paths and lasts and callers and _has_names(wide, rule)


def _implied(tests: Tests, given: Tests) -> bool:
    if all(name in given and repr(given[name]) == repr(operand) for name, operand in tests.items()):
        return True
    if not given or not {*tests, *given} <= _BOUNDS:
        return False
    values = _around([*tests.values(), *given.values()])
    return all(meets(value, tests) for value in values if meets(value, given))


def meets(value: object, tests: Tests) -> bool:
    return all(compile_test(name, operand)(value) for name, operand in tests.items() if name in OPERATORS)


def samples(tests: Tests) -> list[Any]:
    """Values among which one meets these tests if any value does; none if that cannot be said."""
    if "eq" in tests or "in" in tests:
        return [tests["eq"]] if "eq" in tests else list(tests["in"])
    return _around(tests.values()) if set(tests) <= _BOUNDS else []


def counts(tests: Tests) -> list[int]:
    """As `samples`, of the whole numbers from 1."""
    bounds = [n for given in tests.values() for n in (given if isinstance(given, (list, tuple)) else [given])]
    return [max(1, math.floor(bound) + step) for bound in (0, *bounds) for step in (0, 1)]


def _around(bounds: Iterable[Any]) -> list[Any]:
    """Each bound, and a number in each stretch that they divide the line into."""
    points = sorted(bounds)
    between = [(float(low) + float(high)) / 2 for low, high in pairwise(points)]
    return [*points, *between, points[0] - abs(points[0]) - 1, points[-1] + abs(points[-1]) + 1]
