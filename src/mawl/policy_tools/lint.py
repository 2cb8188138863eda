"""Lints a policy for what is valid but probably a mistake."""

from __future__ import annotations

import functools
import graphlib
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from typing import Any, Literal, get_args

from mawl._internal.suggestions import nearest, suggest
from mawl._internal.syntax import Location
from mawl.context.runs import APP
from mawl.policy.conditions import parse_path
from mawl.policy.globs import is_glob, overlaps
from mawl.policy.nodes import NodeOwners
from mawl.policy.schema import Effect, Policy, Risk, Rule, Totalled
from mawl.policy.sources import OPERATORS, Sources
from mawl.policy_tools.implication import Shadows, counts, meets, samples
from mawl.policy_tools.patterns import Patterns
from mawl.policy_tools.reach import Reach, Subject, TooConnected, listed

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
_FILTERS = {"eq", "ne", "in", "not_in", "glob", "regex", "host", "under"}
_NESTED_REPEAT = re.compile(r"\((?:\?:)?(?:\\.|\[[^]]*\]|[^\\])[+*](?:(?:\\.|[^\\])[?*])?\)[+*]")
_TYPO = 0.8  # how alike two names must be for one to be taken as a slip for the other


@dataclass(frozen=True)
class Remark:
    severity: Severity  # an error is certain; a warning may be intended; a note is worth knowing
    code: str
    at: Location
    message: str


def lint(policy: Policy) -> list[Remark]:
    """What `mawl policy check` finds in a policy. Each remark has one of these codes.

    - `unknown-tool`, `unknown-agent`, `unknown-server`, `unknown-context`, `unknown-argument`: a name that
      nothing else in the policy has, with the nearest that it does.
    - `node-of-agent`: a node is named where its agent should be.
    - `never-fires`: a rule behind a wider one, an `approve` rule for calls with no grant, or an `allow` rule
      for calls that have one.
    - `impossible-condition`: such as `{gt: 100, lt: 50}`, or `context.tainted: {eq: "true"}`.
    - `unfiltered-total`: a condition that seems to choose the calls that are added up, and does not.
    - `after-cycle`, `marked-tool`, `over-ceiling`: a listed tool that cannot be called.
    - `unmatched-server`, `trusts-all`: a server entry that fits none, or trusts every one.
    - `slow-regex`: the common forms of a repeat inside a repeat.
    - `too-connected`: there are too many routes among the agents to check them all.
    - `through-delegate`, `audit-mode`, `no-window`, `store-access`: notes of a tool that is reached only
      through a delegate, a policy that blocks nothing, a total that never frees up, and a tool that runs
      code.
    """
    linter = _Linter(policy)
    remarks = [
        *linter.agent_names(),
        *linter.nodes(),
        *linter.tool_names(),
        *linter.servers(),
        *linter.rules(),
        *linter.totals(),
        *linter.gates(),
        *linter.agents(),
        *linter.store_access(),
    ]
    if policy.mode == "audit":
        remarks.append(Remark("note", "audit-mode", ("mode",), "In audit mode nothing is blocked."))
    return remarks


class _Linter:
    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self.reach = Reach(policy)
        self.marked = {name: spec.delegates_to for name, spec in policy.tools.items() if spec.delegates_to}
        listings = [name for spec in policy.agents.values() for name in spec.tools or ()]
        allowing = [rule for rule in policy.rules if rule.effect == "allow"]
        self.granted = [*listings, *self.marked, *(name for rule in allowing for name in listed(rule.tool))]
        # Whether a tool that the policy never names can still be called.
        self.open = policy.default == "allow" or any(rule.mcp for rule in allowing)
        self._marked = Patterns(self.marked)
        self._own = functools.cache(self._own_list)

    def _rule_names(self, *keys: str) -> Iterator[tuple[Location, str]]:
        for index, rule in enumerate(self.policy.rules):
            for key in keys:
                yield from _placed(("rules", index, key), getattr(rule, key))

    def _source_names(self) -> Iterator[tuple[Location, str]]:
        for index, rule in enumerate(self.policy.rules):
            for path, tests in rule.when.items():
                for operator in tests.keys() & OPERATORS:
                    at = ("rules", index, "when", path, operator)
                    yield from ((at, name) for name in Sources(tests[operator]).tool_names)

    def _agent_lists(self, key: str) -> Iterator[tuple[Location, str]]:
        for agent, spec in self.policy.agents.items():
            if isinstance(names := getattr(spec, key), list):
                yield from _placed(("agents", agent, key), names)

    def agent_names(self) -> Iterator[Remark]:
        marks = [(("tools", name, "delegates_to"), target) for name, target in self.marked.items()]
        known = Patterns([*self.policy.agents, APP])
        for at, name in [*self._agent_lists("delegates_to"), *self._rule_names("agent", "delegate"), *marks]:
            if not known.overlapping(name) and (near := known.nearest(name, _TYPO)):
                yield Remark(
                    "warning", "unknown-agent", at, f"No agent is named {name}; did you mean {near}?"
                )

    def nodes(self) -> Iterator[Remark]:
        """A listed node goes by its agent's name, so what is said of its own is never applied."""
        listed_nodes = Patterns(node for spec in self.policy.agents.values() for node in spec.nodes)
        owner = NodeOwners([self.policy]).owner
        for at, name in [*self._agent_lists("delegates_to"), *self._rule_names("agent", "delegate")]:
            if not is_glob(name) and listed_nodes.cover(name) and (agent := owner(name)) not in (None, name):
                severity: Severity = "error" if at[0] == "rules" else "warning"
                yield Remark(severity, "node-of-agent", at, f"The node {name} is {agent}; name that instead.")

    def tool_names(self) -> Iterator[Remark]:
        tools = self.policy.tools
        uses = [
            *self._rule_names("tool"),
            *self._source_names(),
            *self._agent_lists("passes"),
            *((("tools", name), name) for name in tools),
            *(
                use
                for name, spec in tools.items()
                for use in _placed(("tools", name, "after"), [gate.tool for gate in spec.gates])
            ),
        ]
        granted = Patterns(self.granted)
        names = Patterns(name for name in (*self.granted, *tools) if not is_glob(name))
        for at, name in uses:
            if granted.overlapping(name) or (self.open and at[0] == "rules" and name in tools):
                continue
            near = names.nearest(name, _TYPO)
            advice = f"; did you mean {near}?" if near else "."
            if not self.open:
                severity: Severity = "error" if near or "after" in at[2:] else "warning"
                yield Remark(severity, "unknown-tool", at, f"No agent is granted {name}{advice}")
            elif near and (at != ("tools", name) or near in granted.overlapping(near)):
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
        shadows = Shadows(self.policy.rules)
        for index, rule in enumerate(self.policy.rules):
            at = ("rules", index)
            for path, tests in rule.when.items():
                yield from _condition((*at, "when", path), path, tests)
                # One tool that lacks what is added up leaves the total of all of them undecided.
                yield from self._path((*at, "when", path), path, listed(rule.tool), each=path in rule.totals)
            if shadow := shadows.over(index):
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

    def _already_granted(self, rule: Rule) -> bool:
        if rule.model or rule.mcp:
            return rule.model is not None

        def has(agent: str, name: str) -> bool:
            own = self._own(agent, "tools" if rule.tool else "delegates_to")
            return self.policy.default == "allow" if own is None else own.cover(name)

        callers = listed(rule.agent) or chain(["*"], self.reach.agents)
        return all(has(agent, name) for agent in callers for name in rule.names)

    def _own_list(self, agent: str, key: str) -> Patterns | None:
        names = getattr(self.reach.directory.agent(agent), key)
        return None if names is None else Patterns(names)

    def _never_granted(self, rule: Rule) -> bool:
        if rule.model or rule.mcp or self._marked.overlapping(*listed(rule.tool)):
            return False
        if rule.delegate and overlaps(rule.agent or "*", APP):
            return False  # starting a root agent needs no grant
        subject: Subject = "tool" if rule.tool else "delegate"
        if rule.agent and not any(map(is_glob, listed(rule.agent))):
            held = (self.reach.granted(agent, subject) for agent in listed(rule.agent))
            return not any(granted.overlapping(*rule.names) for granted in held)
        return not any(
            overlaps(rule.agent or "*", agent) for agent in self.reach.holders(subject, rule.names)
        )

    def _path(self, at: Location, path: str, tools: list[str], *, each: bool = False) -> Iterator[Remark]:
        """A path that none of the tools will supply, or with `each`, that one of them will not."""
        source, keys = parse_path(path)
        if source == "context":
            if (fact := ".".join(keys)) not in _FACTS and (near := nearest(fact, _FACTS, _TYPO)):
                message = f"mawl does not supply {path}; did you mean context.{near}?"
                yield Remark("warning", "unknown-context", at, message)
        elif keys:
            schema = "output_schema" if source == "result" else "input_schema"
            fields = {
                tool: (getattr(self.reach.directory.tool(tool), schema) or {}).get("properties", ())
                for tool in tools
            }
            lacking = [tool for tool, names in fields.items() if names and keys[0] not in names]
            if lacking and (each or len(lacking) == len(fields)):
                advice = suggest(keys[0], fields[lacking[0]])
                message = f"The {schema} of {lacking[0]} has no {keys[0]}; {advice}"
                yield Remark("warning", "unknown-argument", at, message)

    def totals(self) -> Iterator[Remark]:
        for index, rule in enumerate(self.policy.rules):
            if rule.totals:
                yield from self._per(("rules", index), rule, listed(rule.tool))
                yield from self._filters(("rules", index), rule)
        for agent, spec in self.policy.agents.items():
            for index, budget in enumerate(spec.budgets):
                if budget.per:
                    at = ("agents", agent, "budget", *([index] if isinstance(spec.budget, list) else ()))
                    tools = []
                    with suppress(TooConnected):  # `agents` says so
                        tools = [grant.name for grant in self.reach.tools(agent)]
                    yield from self._per(at, budget, [tool for tool in tools if tool not in self.marked])

    def _per(self, at: Location, total: Totalled, tools: list[str]) -> Iterator[Remark]:
        at, paths = (*at, "per"), [path for path in total.per_paths if "." in path]
        for path in paths:
            yield from self._path(at, path, tools, each=True)
            if path in ("context.chain", "context.effects"):
                message = f"{path} is a list, so no call can be given a total by it."
                yield Remark("error", "impossible-condition", at, message)
        # A total for one order or conversation is meant to last; one for a user is seldom meant to.
        lasting = set(total.per_paths) - {"all", "context.user", "context.tenant"}
        if total.per and not (lasting or total.within or total.resets):
            message = "With neither within nor resets, this total never frees up."
            yield Remark("note", "no-window", at, message)

    def _filters(self, at: Location, rule: Rule) -> Iterator[Remark]:
        """What reads as if it chose the calls that are added up, and only chooses those that are judged."""
        for path, tests in rule.when.items():
            if path.startswith("args.") and tests.keys() & _FILTERS and path not in rule.per_paths:
                message = f"{rule.id} adds up calls with any {path}. For a total for each, add it to per."
                yield Remark("warning", "unfiltered-total", (*at, "when", path), message)
        if rule.agent and rule.tool and rule.totals != ["count"] and "context.agent" not in rule.per_paths:
            holders = self.reach.holders("tool", rule.names)
            if sharing := sorted(agent for agent in holders if not overlaps(rule.agent, agent)):
                message = f"{rule.id} also adds up the calls of {_few(sharing)}. For a total for each agent, "
                yield Remark(
                    "warning", "unfiltered-total", (*at, "agent"), message + "add context.agent to per."
                )

    def gates(self) -> Iterator[Remark]:
        tools = list(self.policy.tools)
        for name, spec in self.policy.tools.items():
            for key in "targets", "not_targets":
                for at, argument in _placed(("tools", name, key), getattr(spec, key)):
                    yield from self._path(at, f"args.{argument.removeprefix('args.')}", [name])
            for index, gate in enumerate(spec.gates):
                at = ("tools", name, "after", index)
                tools.append(gate.tool)
                for mine, theirs in gate.pairs:
                    yield from self._path((*at, "same"), f"args.{mine}", [name])
                    yield from self._path((*at, "same"), f"args.{theirs}", [gate.tool])
                for path, tests in gate.when.items():
                    yield from _condition((*at, "when", path), path, tests)
                    yield from self._path((*at, "when", path), path, [gate.tool])
        waits = {
            name: [gate.tool for gate in self.reach.directory.tool(name).gates]
            for name in tools
            if not is_glob(name)
        }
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
        try:
            for agent in self.policy.agents:
                yield from self._routes(("agents", agent), agent)
        except TooConnected as error:
            message = f"Ceilings, and what agents reach through others, were not all checked. {error}"
            yield Remark("warning", "too-connected", ("agents",), message)

    def _routes(self, at: Location, agent: str) -> Iterator[Remark]:
        for above, tools in self.reach.withheld(agent).items():
            message = f"Below {above}, {agent} cannot use {_few(tools)}: not in what {above} passes."
            yield Remark("warning", "over-ceiling", (*at, "tools"), message)
        own = Patterns(grant.name for grant in self.reach.grants(agent, "tool") if not grant.server)
        indirect: dict[str, list[str]] = {}
        for grant in self.reach.tools(agent):
            if len(grant.chain) > 1 and not own.cover(grant.name):
                indirect.setdefault(grant.chain[1], []).append(grant.name)
        for route, tools in indirect.items():
            message = f"{agent} reaches {_few(tools)} only through {route}."
            yield Remark("note", "through-delegate", (*at, "delegates_to"), message)

    def store_access(self) -> Iterator[Remark]:
        for name, spec in self.policy.tools.items():
            if "execute" in (spec.effects or ()) and any(self.reach.holders("tool", [name])):
                message = (
                    f"{name} runs code. Whoever can write to the state store can reset its totals, "
                    "so keep the store and its URL out of that code's reach."
                )
                yield Remark("note", "store-access", ("tools", name, "effects"), message)


def _condition(at: Location, path: str, tests: Mapping[str, Any]) -> Iterator[Remark]:
    fact = path.removeprefix("context.") if path.startswith("context.") else ""
    values = [["agent"]] if fact == "chain" and "eq" in tests else _FACTS.get(fact) or samples(tests)
    values = [*values, None] if values and "exists" in tests else values
    advice = " It is a list: use in or not_in." if fact in ("chain", "effects") and "eq" in tests else ""
    if path == "count":
        values, advice = counts(tests), " It is a whole number, and 1 for the first call."
    if values and not any(meets(value, tests) for value in values):
        yield Remark("error", "impossible-condition", at, f"No value of {path} meets this.{advice}")
    if any(map(_NESTED_REPEAT.search, listed(tests.get("regex")))):
        message = "A repeat inside a repeat can run out of time on a text that nearly matches."
        yield Remark("warning", "slow-regex", (*at, "regex"), message)


def _placed(at: Location, names: str | list[str] | None) -> Iterator[tuple[Location, str]]:
    return (((*at, index), name) for index, name in enumerate(listed(names)))


def _few(names: list[str]) -> str:
    names = list(dict.fromkeys(names))
    return ", ".join(names[:6]) + (f" and {len(names) - 6} more" if len(names) > 6 else "")
