"""Lints a policy for what is valid but probably a mistake."""

from __future__ import annotations

import graphlib
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Literal, get_args

from mawl._internal.documents import nearest, suggest
from mawl._internal.syntax import Location
from mawl.context.runs import APP
from mawl.policy.conditions import compile_test, parse_path
from mawl.policy.globs import covers, is_glob, overlaps
from mawl.policy.schema import SUBJECTS, Effect, Policy, Risk, Rule
from mawl.policy_tools.reach import Reach, listed

Severity = Literal["error", "warning", "note"]

# Every value that each of the engine's own facts can have, or None if there is no end to them.
_FACTS: dict[str, list[Any] | None] = {
    "tainted": [True, False],
    "injection": [True, False],
    "verified": [True, False],
    "depth": list(range(100)),
    "risk": list(get_args(Risk)),
    "effects": [[effect] for effect in get_args(Effect)],
    **dict.fromkeys(("agent", "chain", "user", "tenant", "conversation", "mcp.method", "mcp.server")),
}
_BOUNDS = {"gt", "gte", "lt", "lte"}
_NESTED_REPEAT = re.compile(r"\((?:\?:)?(?:\\.|\[[^]]*\]|[^\\])[+*](?:(?:\\.|[^\\])[?*])?\)[+*]")
_TYPO = 0.8  # how alike two names must be for one to be taken as a slip for the other


@dataclass(frozen=True)
class Remark:
    severity: Severity  # an error is certain; a warning may be intended; a note is worth knowing
    code: str
    at: Location
    message: str


def lint(policy: Policy) -> list[Remark]:
    linter = _Linter(policy)
    checks = linter.agent_names, linter.tool_names, linter.servers, linter.rules, linter.gates, linter.agents
    remarks = [remark for check in checks for remark in check()]
    if policy.mode == "audit":
        remarks.append(Remark("note", "audit-mode", ("mode",), "In audit mode nothing is blocked."))
    return remarks


class _Linter:
    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self.reach = Reach(policy)
        self.marked = [name for name, spec in policy.tools.items() if spec.delegates_to]
        listings = [name for spec in policy.agents.values() for name in spec.tools or ()]
        allowing = [rule for rule in policy.rules if rule.effect == "allow"]
        self.granted = [*listings, *self.marked, *(name for rule in allowing for name in listed(rule.tool))]
        # Whether a tool that the policy never names can still be called.
        self.open = policy.default == "allow" or any(rule.mcp for rule in allowing)

    def _rule_names(self, *keys: str) -> Iterator[tuple[Location, str]]:
        for index, rule in enumerate(self.policy.rules):
            for key in keys:
                yield from _placed(("rules", index, key), getattr(rule, key))

    def _agent_lists(self, key: str) -> Iterator[tuple[Location, str]]:
        for agent, spec in self.policy.agents.items():
            if isinstance(names := getattr(spec, key), list):
                yield from _placed(("agents", agent, key), names)

    def agent_names(self) -> Iterator[Remark]:
        marks = [
            (("tools", name, "delegates_to"), self.policy.tools[name].delegates_to) for name in self.marked
        ]
        known = [*self.policy.agents, APP]
        for at, name in [*self._agent_lists("delegates_to"), *self._rule_names("agent", "delegate"), *marks]:
            if name and not overlaps(known, name) and (near := nearest(name, known, _TYPO)):
                yield Remark(
                    "warning", "unknown-agent", at, f"No agent is named {name}; did you mean {near}?"
                )

    def tool_names(self) -> Iterator[Remark]:
        tools = self.policy.tools
        uses = [
            *self._rule_names("tool"),
            *self._agent_lists("passes"),
            *((("tools", name), name) for name in tools),
            *(use for name, spec in tools.items() for use in _placed(("tools", name, "after"), spec.after)),
        ]
        names = [name for name in (*self.granted, *tools) if not is_glob(name)]
        for at, name in uses:
            if overlaps(self.granted, name) or (self.open and at[0] == "rules" and name in tools):
                continue
            near = nearest(name, (other for other in names if other != name), _TYPO)
            advice = f"; did you mean {near}?" if near else "."
            if not self.open:
                severity: Severity = "error" if near or "after" in at[2:] else "warning"
                yield Remark(severity, "unknown-tool", at, f"No agent is granted {name}{advice}")
            elif near and (at != ("tools", name) or near in self.granted):
                yield Remark("warning", "unknown-tool", at, f"No list grants {name}{advice}")

    def servers(self) -> Iterator[Remark]:
        known = [*self.policy.mcp_servers, "self"]
        for at, name in [*self._agent_lists("mcp_servers"), *self._rule_names("mcp")]:
            if not overlaps(known, name):
                message = f"{name} is not under mcp_servers; {suggest(name, known)}"
                yield Remark("error", "unknown-server", at, message)
        for name, spec in self.policy.mcp_servers.items():
            at = ("mcp_servers", name)
            if spec.command is None and spec.url is None:
                yield Remark(
                    "error", "unmatched-server", at, f"{name} has no command or url, so it matches none."
                )
            elif spec.url and not overlaps(["http://*", "https://*"], spec.url):
                yield Remark(
                    "error", "unmatched-server", (*at, "url"), "A url starts with http:// or https://."
                )
            elif spec.trusted and "*" in (spec.command, spec.url):
                yield Remark("warning", "trusts-all", at, f"{name} matches every server, and trusts it.")

    def rules(self) -> Iterator[Remark]:
        for index, rule in enumerate(self.policy.rules):
            at = ("rules", index)
            for path, tests in rule.when.items():
                yield from self._condition(rule, (*at, "when", path), path, tests)
            # Every deny rule is tried before the others; within one effect, the file's order holds.
            ahead = [
                other
                for position, other in enumerate(self.policy.rules)
                if (position < index if other.effect == rule.effect else other.effect == "deny")
            ]
            if shadow := next((other for other in ahead if _shadows(other, rule)), None):
                severity: Severity = "warning" if shadow.effect == rule.effect else "error"
                message = f"{rule.id} can never fire: {shadow.id} decides all of its calls first."
                yield Remark(severity, "never-fires", at, message)
            elif rule.effect == "allow" and self._already_granted(rule):
                message = f"{rule.id} changes nothing: its calls are allowed without it."
                advice = " To restrict them, deny the opposite case." if rule.when else ""
                yield Remark("error" if rule.when else "warning", "never-fires", at, message + advice)
            elif rule.effect == "approve" and self._never_granted(rule):
                message = f"{rule.id} can never fire: approval grants nothing, and its callers have no grant."
                yield Remark("error", "never-fires", at, message)

    def _callers(self, rule: Rule) -> list[str]:
        return [name for name in [*self.reach.agents, "*"] if overlaps(rule.agent or "*", name)]

    def _already_granted(self, rule: Rule) -> bool:
        if rule.model or rule.mcp:
            return rule.model is not None
        names = listed(rule.tool or rule.delegate)

        def has(agent: str, name: str) -> bool:
            spec = self.reach.directory.agent(agent)
            own = spec.tools if rule.tool else spec.delegates_to
            return self.policy.default == "allow" if own is None else covers(own, name)

        return all(has(agent, name) for agent in listed(rule.agent) or self._callers(rule) for name in names)

    def _never_granted(self, rule: Rule) -> bool:
        if rule.model or rule.mcp or any(overlaps(self.marked, name) for name in listed(rule.tool)):
            return False
        if rule.delegate and overlaps(rule.agent or "*", APP):
            return False  # starting a root agent needs no grant
        callers = listed(rule.agent) if rule.agent and not any(map(is_glob, listed(rule.agent))) else None
        return not any(
            overlaps(listed(rule.tool or rule.delegate), grant.name)
            for agent in callers or self._callers(rule)
            for grant in self.reach.grants(agent, "tool" if rule.tool else "delegate")
        )

    def _condition(self, rule: Rule, at: Location, path: str, tests: Mapping[str, Any]) -> Iterator[Remark]:
        source, keys = parse_path(path)
        fact = ".".join(keys) if source == "context" else None
        if fact and fact not in _FACTS and (near := nearest(fact, _FACTS, _TYPO)):
            message = f"mawl does not supply {path}; did you mean context.{near}?"
            yield Remark("warning", "unknown-context", at, message)
        if source != "context" and (fields := self._arguments(rule)) and keys[0] not in fields:
            message = f"The tool's input_schema has no {keys[0]}; {suggest(keys[0], fields)}"
            yield Remark("warning", "unknown-argument", at, message)
        values = (
            [["agent"]] if fact == "chain" and "eq" in tests else _FACTS.get(fact or "") or _samples(tests)
        )
        compiled = [compile_test(name, operand) for name, operand in tests.items()]
        if values and not any(all(test(value) for test in compiled) for value in values):
            advice = (
                " It is a list: use in or not_in." if isinstance(values[0], list) and "eq" in tests else ""
            )
            yield Remark("error", "impossible-condition", at, f"No value of {path} meets this.{advice}")
        if any(map(_NESTED_REPEAT.search, listed(tests.get("regex")))):
            message = "A repeat inside a repeat can take minutes on a text that nearly matches."
            yield Remark("warning", "slow-regex", (*at, "regex"), message)

    def _arguments(self, rule: Rule) -> list[str]:
        """The arguments that a rule's tools take, if all of them have a schema that lists them."""
        schemas = [self.reach.directory.tool(name).input_schema or {} for name in listed(rule.tool)]
        fields = [schema.get("properties", ()) for schema in schemas]
        return [name for names in fields for name in names] if all(fields) else []

    def gates(self) -> Iterator[Remark]:
        tools = [name for name in self.policy.tools if not is_glob(name)]
        tools += [name for spec in self.policy.tools.values() for name in spec.after if not is_glob(name)]
        waits = {name: self.reach.directory.tool(name).after for name in tools}
        try:
            graphlib.TopologicalSorter(waits).prepare()
        except graphlib.CycleError as error:
            circle = error.args[1][::-1]
            message = f"These wait for one another, so none can run: {' after '.join(circle)}."
            yield Remark("error", "after-cycle", ("tools", circle[0], "after"), message)

    def agents(self) -> Iterator[Remark]:
        for agent, spec in self.policy.agents.items():
            at = ("agents", agent)
            for tool in spec.tools or ():
                target = self.reach.directory.tool(tool).delegates_to
                if target and target not in self.reach.delegates(agent):
                    message = f"{tool} is decided as a delegation, and {agent} may not delegate to {target}."
                    yield Remark("error", "marked-tool", (*at, "tools"), message)
            for above, tools in self.reach.withheld(agent).items():
                message = f"Below {above}, {agent} cannot use {_few(tools)}: not in what {above} passes."
                yield Remark("warning", "over-ceiling", (*at, "tools"), message)
            own = [grant.name for grant in self.reach.grants(agent, "tool") if not grant.server]
            indirect: dict[str, list[str]] = {}
            for grant in self.reach.tools(agent):
                if len(grant.chain) > 1 and not covers(own, grant.name):
                    indirect.setdefault(grant.chain[1], []).append(grant.name)
            for route, tools in indirect.items():
                message = f"{agent} reaches {_few(tools)} only through {route}."
                yield Remark("note", "through-delegate", (*at, "delegates_to"), message)


def _placed(at: Location, names: str | list[str] | None) -> Iterator[tuple[Location, str]]:
    return (((*at, index), name) for index, name in enumerate(listed(names)))


def _shadows(first: Rule, rule: Rule) -> bool:
    """Whether every call that `rule` matches is matched by `first`."""
    for key in (*SUBJECTS, "agent"):
        ours, theirs = listed(getattr(rule, key)), listed(getattr(first, key))
        if key == "agent":
            ours, theirs = ours or ["*"], theirs or ["*"]
        if not all(covers(theirs, name) for name in ours):
            return False
    return all(_implied(tests, rule.when.get(path, {})) for path, tests in first.when.items())


def _implied(tests: Mapping[str, Any], given: Mapping[str, Any]) -> bool:
    if all(name in given and repr(given[name]) == repr(operand) for name, operand in tests.items()):
        return True
    if not given or not {*tests, *given} <= _BOUNDS:
        return False
    return all(
        _meets(value, tests) for value in _around([*tests.values(), *given.values()]) if _meets(value, given)
    )


def _meets(value: object, tests: Mapping[str, Any]) -> bool:
    return all(compile_test(name, operand)(value) for name, operand in tests.items())


def _samples(tests: Mapping[str, Any]) -> list[Any]:
    """Values among which one meets these tests if any value does; none if that cannot be said."""
    if "eq" in tests or "in" in tests:
        return [tests["eq"]] if "eq" in tests else list(tests["in"])
    return _around(tests.values()) if set(tests) <= _BOUNDS else []


def _around(bounds: Iterable[Any]) -> list[Any]:
    """Each bound, and a number in each stretch that they divide the line into."""
    points = sorted(bounds)
    between = [(float(low) + float(high)) / 2 for low, high in pairwise(points)]
    return [*points, *between, points[0] - abs(points[0]) - 1, points[-1] + abs(points[-1]) + 1]


def _few(names: list[str]) -> str:
    names = list(dict.fromkeys(names))
    return ", ".join(names[:6]) + (f" and {len(names) - 6} more" if len(names) > 6 else "")
