"""Finds the parts of a policy that no recorded call has matched, and the calls that passed no hook."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from mawl._internal.suggestions import nearest
from mawl.context.runs import APP
from mawl.evaluation import recorded
from mawl.evaluation.evidence import Evidence
from mawl.evaluation.manifests import Manifests
from mawl.evaluation.rules.authority import ungated_call
from mawl.evaluation.simulator import Case, PolicySimulator
from mawl.evaluation.thresholds import Thresholds
from mawl.policy.conditions import MISSING, UNKNOWN, dig
from mawl.policy.globs import is_glob, matcher
from mawl.policy.request import Request
from mawl.policy.rules import CompiledRule
from mawl.policy.schema import Policy, Rule
from mawl.policy.sources import Sources
from mawl.policy.uncertain import off_this_disk
from mawl.traces.model import Run

Place = tuple[str | int, ...]  # in the policy's file
_MOST_NEAREST = 3
_NOUNS = {"tool": "tool", "delegate": "agent", "model": "model", "mcp": "server"}


class Gap(NamedTuple):
    kind: Literal["rule", "grant", "agent", "tool", "server"]
    name: str  # a rule's id, or else the name as it is written
    at: Place
    message: str
    nearest: list[str]


class Ungated(NamedTuple):
    agent: str
    tool: str
    calls: int
    run: str  # the first that has one


@dataclass
class RuleUse:
    calls: int = 0  # that it is for
    decided: int = 0  # of those, the ones whose verdict it gave
    names: set[str] = field(default_factory=set)
    callers: set[str] = field(
        default_factory=set
    )  # of the calls with its names, whether or not it is for them
    arguments: set[str] = field(default_factory=set)  # the names of those that its calls had
    lacking: set[str] = field(default_factory=set)  # its paths that some call did not have
    present: set[str] = field(default_factory=set)  # and those that some call had, or may have had


class Coverage:
    """Give it runs in the order they happened."""

    def __init__(self, policy: Policy) -> None:
        self.runs = 0
        self.rules = [RuleUse() for _ in policy.rules]
        self._policy, self._simulator = policy, PolicySimulator(policy)
        self._seen: dict[str, set[str]] = {noun: set() for noun in _NOUNS.values()}
        self._by_agent: dict[tuple[str, str], set[str]] = defaultdict(set)  # what each has called, by noun
        self._offered: set[str] = set()  # tools that a model could have called
        self._addresses: set[str] = set()  # of MCP servers
        self._ungated: Counter[tuple[str, str]] = Counter()
        self._first_run: dict[tuple[str, str], str] = {}

    def add(self, run: Run) -> None:
        self.runs += 1
        with off_this_disk():
            cases = self._simulator.cases(run)
        counted: set[tuple[object, int]] = set()  # a step may be decided more than once
        for case in cases:
            self._add_case(case, counted)
        for step in run.steps:
            self._offered.update(step.offered or ())
            if step.kind == "agent":
                self._seen["agent"].add(step.name)
        for fault in ungated_call(Evidence(run, Thresholds(), Manifests(None), None, frozenset())):
            key = fault.agent or APP, fault.subject or ""
            self._ungated[key] += len(fault.steps)
            self._first_run.setdefault(key, run.id)

    def _add_case(self, case: Case, counted: set[tuple[object, int]]) -> None:
        request, engine = case.request, self._simulator.engine
        self._seen["agent"].update(request.actor.authority.chain[1:] or (APP,))
        self._addresses.update(filter(None, [request.server]))
        for kind, name in self._subjects(request):
            self._seen[_NOUNS[kind]].add(name)
            if not request.starts_root:
                self._by_agent[_NOUNS[kind], request.actor.name].add(name)
            for rule in engine.rules.about(kind, name, catch_all=kind != "tool" or request.kind == "tool"):
                use = self.rules[rule.position]
                use.names.add(name)
                use.callers.update(callers := request.actor.authority.callers)
                if not rule.agents or any(map(rule.agents, callers)):
                    use.calls += (case.step, rule.position) not in counted
                    use.decided += case.decision.rule == rule.decision.rule and not case.doubt
                    counted.add((case.step, rule.position))
                    _note_arguments(use, rule, request)

    def _subjects(
        self, request: Request
    ) -> Iterator[tuple[Literal["tool", "delegate", "model", "mcp"], str]]:
        if request.kind != "mcp":
            yield request.kind, request.name
        if request.via:
            yield "tool", request.via
        if request.server and (server := self._simulator.engine.directory.server(request.server)):
            yield "mcp", server

    def ungated(self) -> list[Ungated]:
        return [Ungated(*key, calls, self._first_run[key]) for key, calls in self._ungated.most_common()]

    def gaps(self) -> Iterator[Gap]:
        for index, rule in enumerate(self._policy.rules):
            yield from self._of_rule(index, rule)
        for agent in self._policy.agents:
            yield from self._of_agent(agent)
        for tool, spec in self._policy.tools.items():
            yield from self._unless_seen("tool", tool, ("tools", tool), "tool", tool)
            for index, gate in enumerate(spec.gates):
                yield from self._unless_seen("tool", tool, ("tools", tool, "after", index), "tool", gate.tool)
        for name, server in self._policy.mcp_servers.items():
            if name not in self._seen["server"]:
                near = _nearest(server.url or server.command or "", self._addresses, cutoff=0.3)
                yield Gap("server", name, ("mcp_servers", name), f"No call went to the server {name}.", near)

    def _of_rule(self, index: int, rule: Rule) -> Iterator[Gap]:
        use, at = self.rules[index], ("rules", index)
        for name in rule.names:
            yield from self._unless_seen(
                "rule", rule.id, (*at, rule.subject), _NOUNS[rule.subject], name, use.names
            )
        agents = [rule.agent] if isinstance(rule.agent, str) else rule.agent or []
        for agent in agents if use.names else ():
            if not _matches(agent, use.callers):
                near = _nearest(agent, use.callers, cutoff=0)
                yield Gap("rule", rule.id, (*at, "agent"), f"None of its calls was made by {agent}.", near)
        for path in sorted(use.lacking - use.present):
            near = _nearest(path.removeprefix("sum.").removeprefix("args."), use.arguments)
            yield Gap("rule", rule.id, (*at, "when", path), f"None of its calls had {path}.", near)
        operands = (condition.operand for condition in self._simulator.engine.rules.all[index].conditions)
        for tool in (tool for one in operands if isinstance(one, Sources) for tool in one.tool_names):
            yield from self._unless_seen("rule", rule.id, (*at, "when"), "tool", tool)

    def _of_agent(self, pattern: str) -> Iterator[Gap]:
        agents = list(filter(matcher(pattern), self._seen["agent"]))
        if not agents and pattern != APP:  # `app` is there in every run, if only to start an agent
            yield from self._unless_seen("agent", pattern, ("agents", pattern), "agent", pattern)
            return
        spec = self._policy.agents[pattern]
        for key, noun in ("tools", "tool"), ("delegates_to", "agent"), ("mcp_servers", "server"):
            called = {name for agent in agents for name in self._by_agent.get((noun, agent), ())}
            for index, name in enumerate(getattr(spec, key) or ()):
                if not _matches(name, called):
                    near = [] if self._exists(noun, name) else self._nearest(noun, name)
                    at = "agents", pattern, key, index
                    yield Gap("grant", name, at, f"{pattern} never called the {noun} {name}.", near)
        for index, name in enumerate(spec.passes if isinstance(spec.passes, list) else ()):
            yield from self._unless_seen("grant", name, ("agents", pattern, "passes", index), "tool", name)

    def _unless_seen(
        self,
        kind: Literal["rule", "grant", "agent", "tool"],
        name: str,
        at: Place,
        noun: str,
        pattern: str,
        among: set[str] | None = None,
    ) -> Iterator[Gap]:
        if _matches(pattern, self._seen[noun] if among is None else among):
            return
        if noun == "tool" and _matches(pattern, self._offered):
            yield Gap(kind, name, at, f"The tool {pattern} was offered to a model, and never called.", [])
        else:
            yield Gap(kind, name, at, f"These runs have no {noun} {pattern}.", self._nearest(noun, pattern))

    def _exists(self, noun: str, pattern: str) -> bool:
        return _matches(pattern, self._seen[noun]) or (noun == "tool" and _matches(pattern, self._offered))

    def _nearest(self, noun: str, pattern: str) -> list[str]:
        return _nearest(pattern, self._seen[noun] | self._offered if noun == "tool" else self._seen[noun])


def _note_arguments(use: RuleUse, rule: CompiledRule, request: Request) -> None:
    if not isinstance(request.arguments, recorded.Unrecorded):
        use.arguments.update(request.arguments or ())
    for condition in rule.conditions:
        if (
            condition.source in ("args", "sum", "origin")
            and condition.keys
            and condition.operator != "exists"
        ):
            value = UNKNOWN if request.arguments is None else dig(request.arguments, condition.keys[:1])
            (use.lacking if value is MISSING else use.present).add(condition.path)


def _matches(pattern: str, names: set[str]) -> bool:
    return any(map(matcher(pattern), names)) if is_glob(pattern) else pattern in names


def _nearest(name: str, known: Iterable[str], cutoff: float = 0.6) -> list[str]:
    left, found = sorted(known), list[str]()
    while len(found) < _MOST_NEAREST and (one := nearest(name, left, cutoff)):
        found.append(one)
        left.remove(one)
    return found
