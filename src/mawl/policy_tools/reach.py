"""Works out from a policy alone which tools an agent can reach, directly and through delegates."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Literal

from mawl.policy.directory import Directory
from mawl.policy.globs import covers, is_glob, overlaps
from mawl.policy.schema import SUBJECTS, Policy, Rule

Chain = tuple[str, ...]
Subject = Literal["tool", "delegate"]


@dataclass(frozen=True)
class Grant:
    """Leave to call the tools, or delegate to the agents, that one pattern matches."""

    name: str
    source: str  # "tools", "delegates_to", "default" or "rule ID"
    server: str | None = None  # if it holds only for this MCP server's tools
    rules: tuple[Rule, ...] = ()  # those that may still refuse or hold a call, and a conditional grant
    chain: Chain = ()  # from the agent asked about to the one that holds it
    within: tuple[str, ...] = ()  # the agents whose ceilings let only some of the pattern through
    handed_back_to: str | None = None


def listed(names: str | list[str] | None) -> list[str]:
    return [names] if isinstance(names, str) else names or []


class Patterns:
    """Many names and globs, among which a name is looked up without trying each."""

    def __init__(self, patterns: Iterable[str]) -> None:
        self._all = dict.fromkeys(patterns)
        self._globs = list(filter(is_glob, self._all))

    def overlapping(self, name: str) -> list[str]:
        candidates = self._all if is_glob(name) else [*self._globs, *self._all.keys() & {name}]
        return [pattern for pattern in candidates if overlaps(pattern, name)]


class Reach:
    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self.directory = Directory(policy)
        mentioned = [
            *policy.agents,
            *(name for spec in policy.agents.values() for name in spec.delegates_to or ()),
            *(spec.delegates_to for spec in policy.tools.values() if spec.delegates_to),
            *(name for rule in policy.rules for name in listed(rule.agent) + listed(rule.delegate)),
        ]
        # A pattern stands for the agents that match it and have no entry of their own.
        self.agents = list(dict.fromkeys([*mentioned, *(["*"] if policy.default == "allow" else [])]))
        self._positions: dict[str, dict[str, list[int]]] = {key: defaultdict(list) for key in SUBJECTS}
        for position, rule in enumerate(policy.rules):
            for name in rule.names:
                self._positions[rule.subject][name].append(position)
        self._ruled = {subject: Patterns(names) for subject, names in self._positions.items()}
        self.grants = functools.cache(self._grants)
        self.granted = functools.cache(lambda *whose: Patterns(grant.name for grant in self.grants(*whose)))
        self.delegates = functools.cache(self._delegates)
        self.below = functools.cache(self.chains)
        self._down_from = functools.cache(self._find_down_from)

    def rules_about(self, subject: str, name: str) -> dict[int, Rule]:
        """The rules that may cover a name, by their positions and in that order."""
        patterns = self._ruled[subject].overlapping(name)
        positions = sorted(position for pattern in patterns for position in self._positions[subject][pattern])
        return {position: self.policy.rules[position] for position in positions}

    def tools(self, agent: str) -> list[Grant]:
        """Its own grants, then those below it that the ceilings on the way let through.

        Last come those that it can reach only by handing back to an agent that handed off to it,
        since a hand-back leaves every ceiling set in between.
        """
        found = list(self._down_from(agent))
        for above, route in self.below(agent).items():
            if not is_glob(above) and agent in self.below(above):
                held = {(grant.name, grant.chain[-1]) for grant in found}
                found += [
                    replace(grant, chain=route + grant.chain[1:], handed_back_to=above)
                    for grant in self._down_from(above)
                    if (grant.name, grant.chain[-1]) not in held
                ]
        return found

    def _find_down_from(self, agent: str) -> list[Grant]:
        found = [replace(grant, chain=(agent,)) for grant in self.grants(agent, "tool")]
        routes = functools.cache(lambda tool, fits: self.chains(agent, lambda passes: fits(passes, tool)))
        for holder in self.below(agent):
            for grant in self.grants(holder, "tool"):
                chain = routes(grant.name, covers).get(holder) or routes(grant.name, overlaps).get(holder)
                if chain:
                    within = [name for name in chain[:-1] if not self._passes(name, grant.name)]
                    found.append(replace(grant, chain=chain, within=tuple(within)))
        return found

    def chains(self, agent: str, passable: Callable[[Chain], bool] = lambda _: True) -> dict[str, Chain]:
        """The shortest chain to each agent below this one, through ceilings that are `passable`."""
        found: dict[str, Chain] = {}
        queue: list[Chain] = [(agent,)]
        depth = self.policy.limits.depth
        for chain in queue:
            ceiling = self.directory.passes(chain[-1])
            if (depth is not None and len(chain) > depth) or (ceiling is not None and not passable(ceiling)):
                continue
            for delegate in self.delegates(chain[-1]):
                if delegate not in found and delegate != agent:
                    found[delegate] = (*chain, delegate)
                    queue.append(found[delegate])
        return found

    def withheld(self, agent: str) -> dict[str, list[str]]:
        """By each agent above this one, the tools of its own that their ceiling keeps from it."""
        cuts = {
            above: [grant.name for grant in self.grants(agent, "tool") if not overlaps(ceiling, grant.name)]
            for above in self.agents
            if (ceiling := self.directory.passes(above)) is not None and self._is_surely_below(agent, above)
        }
        return {above: tools for above, tools in cuts.items() if tools}

    def _is_surely_below(self, agent: str, above: str) -> bool:
        """False if the way down leads through an agent that `above` may only be handing back to."""
        chain = self.below(above).get(agent)
        return chain is not None and not any(above in self.below(name) for name in chain[1:])

    def _passes(self, agent: str, tool: str) -> bool:
        ceiling = self.directory.passes(agent)
        return ceiling is None or covers(ceiling, tool)

    def _delegates(self, agent: str) -> list[str]:
        granted = [grant.name for grant in self.grants(agent, "delegate")]
        return [
            name
            for name in self.agents
            if (overlaps if is_glob(name) else covers)(granted, name)
            and not self._barred(agent, "delegate", name)
        ]

    def _grants(self, agent: str, subject: Subject) -> list[Grant]:
        return [
            replace(grant, rules=(*grant.rules, *self._restrictions(agent, subject, grant.name)))
            for grant in self._offers(agent, subject)
            if not self._barred(agent, subject, grant.name)
        ]

    def _offers(self, agent: str, subject: Subject) -> Iterator[Grant]:
        spec = self.directory.agent(agent)
        key, own = ("tools", spec.tools) if subject == "tool" else ("delegates_to", spec.delegates_to)
        if own is None and self.policy.default == "allow":
            yield Grant("*", "default")
        yield from (Grant(name, key) for name in own or ())
        for rule in self.policy.rules:
            if rule.effect == "allow" and overlaps(rule.agent or "*", agent):
                source, conditional = f"rule {rule.id}", (rule,) if rule.when else ()
                yield from (Grant(name, source, None, conditional) for name in listed(getattr(rule, subject)))
                for server in listed(rule.mcp) if subject == "tool" else ():
                    if spec.mcp_servers is None or overlaps([*spec.mcp_servers, "self"], server):
                        yield Grant("*", source, server, conditional)

    def _restrictions(self, agent: str, subject: Subject, name: str) -> Iterator[Rule]:
        for rule in self.rules_about(subject, name).values():
            if rule.effect != "allow" and overlaps(rule.agent or "*", agent):
                yield rule

    def _barred(self, agent: str, subject: Subject, name: str) -> bool:
        return any(
            rule.effect == "deny"
            and not rule.when
            and covers(getattr(rule, subject), name)
            and covers(rule.agent or "*", agent)
            for rule in self._restrictions(agent, subject, name)
        )
