"""Works out from a policy alone which tools an agent can reach, directly and through delegates."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Literal

from mawl.errors import MawlError
from mawl.policy.directory import Directory
from mawl.policy.globs import covers, is_glob, overlaps
from mawl.policy.schema import Policy, Rule
from mawl.policy_tools.patterns import Patterns

Chain = tuple[str, ...]
Subject = Literal["tool", "delegate"]
MOST_STEPS = 1_000_000  # from agent to agent; a few seconds' work
_STEPS_TO_LIST = 20  # what it costs to report one grant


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


class TooConnected(MawlError):
    """Each agent leads to so many others that what they reach would take long to list."""


class _Rules:
    """Some of a policy's rules, by what they cover."""

    def __init__(self, rules: dict[int, Rule]) -> None:
        self.allowing = [position for position, rule in rules.items() if rule.effect == "allow"]
        self._positions: dict[tuple[str, str], list[int]] = defaultdict(list)
        for position, rule in rules.items():
            for name in rule.names if rule.effect != "allow" else ():
                self._positions[rule.subject, name].append(position)
        self._names = Patterns(name for _, name in self._positions)

    def restricting(self, subject: str, name: str) -> Iterator[int]:
        for pattern in self._names.overlapping(name):
            yield from self._positions.get((subject, pattern), ())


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
        self.named, self._known = Patterns(self.agents), set(self.agents)
        by_caller: dict[str, dict[int, Rule]] = defaultdict(dict)
        for position, rule in enumerate(policy.rules):
            for caller in listed(rule.agent or "*"):
                by_caller[caller][position] = rule
        self._rules = {caller: _Rules(rules) for caller, rules in by_caller.items()}
        self._rules_for = functools.cache(Patterns(by_caller).overlapping)
        self._steps_left = MOST_STEPS
        self.grants = functools.cache(self._grants)
        self.granted = functools.cache(lambda *whose: Patterns(grant.name for grant in self.grants(*whose)))
        self._holdings = functools.cache(self._find_holdings)
        self._ceiling = functools.cache(self._find_ceiling)
        self.delegates = functools.cache(self._delegates)
        self.below = functools.cache(self.chains)
        self._down_from = functools.cache(self._find_down_from)

    def holders(self, subject: Subject, names: list[str]) -> Iterator[str]:
        """The agents that are granted one of the names, some perhaps twice. `*` is any other agent."""
        granted, holders = self._holdings(subject)
        return (agent for name in granted.overlapping(*names) for agent in holders[name])

    def _find_holdings(self, subject: Subject) -> tuple[Patterns, dict[str, list[str]]]:
        holders = defaultdict(list)
        for agent in dict.fromkeys([*self.agents, "*"]):
            for grant in self.grants(agent, subject):
                holders[grant.name].append(agent)
        return Patterns(holders), holders

    def tools(self, agent: str) -> list[Grant]:
        """Its own grants, then those below it that the ceilings on the way let through.

        Last come those that it can reach only by handing back to an agent that handed off to it,
        since a hand-back leaves every ceiling set in between.
        """
        found = list(self._down_from(agent))
        if self.policy.limits.depth is None and not self._ceilings_over:
            return found  # with nothing to leave behind, a hand-back reaches no more
        held = {(grant.name, grant.chain[-1]) for grant in found}
        for above, route in self.below(agent).items():
            if not is_glob(above) and agent in self.below(above):
                self._spend(len(theirs := self._down_from(above)))
                more = [grant for grant in theirs if (grant.name, grant.chain[-1]) not in held]
                held.update((grant.name, grant.chain[-1]) for grant in more)
                found += [replace(one, chain=route + one.chain[1:], handed_back_to=above) for one in more]
        return found

    def _find_down_from(self, agent: str) -> list[Grant]:
        found = [replace(grant, chain=(agent,)) for grant in self.grants(agent, "tool")]
        routes = functools.cache(lambda tool, fits: self.chains(agent, lambda passes: fits(passes, tool)))
        for holder, shortest in self.below(agent).items():
            for grant in self.grants(holder, "tool"):
                self._spend(_STEPS_TO_LIST + len(shortest))
                chain: Chain | None = shortest
                if self._narrowing(shortest, grant.name):
                    whole = routes(grant.name, Patterns.cover).get(holder)
                    chain = whole or routes(grant.name, Patterns.overlapping).get(holder)
                if chain:
                    found.append(replace(grant, chain=chain, within=self._narrowing(chain, grant.name)))
        return found

    def chains(self, agent: str, passable: Callable[[Patterns], object] = bool) -> dict[str, Chain]:
        """The shortest chain to each agent below this one, through ceilings that are `passable`."""
        found: dict[str, Chain] = {}
        queue: list[Chain] = [(agent,)]
        depth = self.policy.limits.depth
        for chain in queue:
            ceiling = self._ceiling(chain[-1])
            if (depth is not None and len(chain) > depth) or (ceiling is not None and not passable(ceiling)):
                continue
            self._spend(len(chain) + len(self.delegates(chain[-1])))
            for delegate in self.delegates(chain[-1]):
                if delegate not in found and delegate != agent:
                    found[delegate] = (*chain, delegate)
                    queue.append(found[delegate])
            if len(found) == len(self.agents) - (agent in self._known):
                break
        return found

    def withheld(self, agent: str) -> dict[str, list[str]]:
        """By each agent above this one, the tools of its own that their ceiling keeps from it."""
        own = [grant.name for grant in self.grants(agent, "tool")]
        cuts = {
            above: [tool for tool in own if not ceiling.overlapping(tool)]
            for above, ceiling in self._ceilings_over.get(agent, ())
        }
        return {
            above: tools for above, tools in cuts.items() if tools and self._is_surely_below(agent, above)
        }

    @functools.cached_property
    def _ceilings_over(self) -> dict[str, list[tuple[str, Patterns]]]:
        over = defaultdict(list)
        for above in self.agents:
            if (ceiling := self._ceiling(above)) is not None:
                for agent in self.below(above):
                    over[agent].append((above, ceiling))
        return over

    def _is_surely_below(self, agent: str, above: str) -> bool:
        """False if the way down leads through an agent that `above` may only be handing back to."""
        return not any(above in self.below(name) for name in self.below(above)[agent][1:])

    def _find_ceiling(self, agent: str) -> Patterns | None:
        passes = self.directory.passes(agent)
        return None if passes is None else Patterns(passes)

    def _narrowing(self, chain: Chain, tool: str) -> Chain:
        """The agents on the way whose ceilings do not let all of a pattern through."""
        ceilings = zip(chain[:-1], map(self._ceiling, chain), strict=False)
        return tuple(name for name, ceiling in ceilings if ceiling is not None and not ceiling.cover(tool))

    def _spend(self, steps: int) -> None:
        self._steps_left -= steps
        if self._steps_left < 0:
            raise TooConnected(
                f"The routes between these {len(self.agents):,} agents take over {MOST_STEPS:,} steps to "
                "follow. Give them shorter delegates_to lists, or set limits.depth."
            )

    def _delegates(self, agent: str) -> list[str]:
        names = [grant.name for grant in self.grants(agent, "delegate")]
        granted = Patterns(names)
        return [
            name
            for name in self.named.overlapping(*names)
            if (is_glob(name) or granted.cover(name)) and not self._barred(agent, "delegate", name)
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
        for rule in self._in_order(agent, lambda rules: rules.allowing):
            source, conditional = f"rule {rule.id}", (rule,) if rule.when else ()
            yield from (Grant(name, source, None, conditional) for name in listed(getattr(rule, subject)))
            for server in listed(rule.mcp) if subject == "tool" else ():
                if spec.mcp_servers is None or overlaps([*spec.mcp_servers, "self"], server):
                    yield Grant("*", source, server, conditional)

    def _restrictions(self, agent: str, subject: Subject, name: str) -> list[Rule]:
        return self._in_order(agent, lambda rules: rules.restricting(subject, name))

    def _in_order(self, agent: str, chosen: Callable[[_Rules], Iterable[int]]) -> list[Rule]:
        """Some of the rules that may apply to an agent."""
        positions = {at for caller in self._rules_for(agent) for at in chosen(self._rules[caller])}
        return [self.policy.rules[at] for at in sorted(positions)]

    def _barred(self, agent: str, subject: Subject, name: str) -> bool:
        return any(
            rule.effect == "deny"
            and not rule.when
            and covers(getattr(rule, subject), name)
            and covers(rule.agent or "*", agent)
            for rule in self._restrictions(agent, subject, name)
        )
