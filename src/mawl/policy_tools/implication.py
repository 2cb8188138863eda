"""What follows from conditions alone: whether a value can meet them, and whether a rule hides another."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from itertools import pairwise
from typing import Any

from mawl.policy import windows
from mawl.policy.conditions import OPERATORS, compile_test
from mawl.policy.globs import covers
from mawl.policy.schema import Rule
from mawl.policy_tools.reach import listed

Tests = Mapping[str, Any]
_BOUNDS = {"gt", "gte", "lt", "lte"}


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
