"""Decides a request by one policy. It reads the run's state and never changes it."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache

from mawl.context.actors import Authority
from mawl.decisions import Check, Decision, Verdict
from mawl.policy import guards
from mawl.policy.directory import CACHED_NAMES, Directory
from mawl.policy.globs import matcher
from mawl.policy.request import SERVER_PENDING, SERVER_SELF, SERVER_UNKNOWN, Kind, Request
from mawl.policy.rules import CompiledRule, RuleIndex
from mawl.policy.schema import Policy


@dataclass(frozen=True, slots=True)
class Plan:
    """All that can be worked out about a call before its arguments and the run's state are known."""

    guards: tuple[guards.Guard, ...]
    denies: tuple[CompiledRule, ...]
    allows: tuple[CompiledRule, ...]
    approves: tuple[CompiledRule, ...]
    standing: Decision  # the grant that it has with no rule's help, or the refusal for having none


class Engine:
    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self.enforcing = policy.mode == "enforce"
        self.digest = hashlib.sha256(policy.model_dump_json(exclude_defaults=True).encode()).hexdigest()[:12]
        self.directory = Directory(policy)
        self._rules = RuleIndex(
            (rule, self.answer(rule.effect, rule.id, rule.reason)) for rule in policy.rules
        )
        self._plan = lru_cache(CACHED_NAMES)(self._make_plan)

    def answer(self, verdict: Verdict, rule: str, reason: str | None = None) -> Decision:
        return Decision(verdict, str(rule), reason, self.policy.name, self.digest, self.enforcing)

    def decide(self, request: Request) -> Decision:
        """The first step that applies: guards, deny rules, the grant, approve rules."""
        if request.marked and not self.marks(request):
            # Only the other policy calls this tool a delegation. Here it must pass as a tool as well.
            as_tool = self.decide(
                replace(request, kind="tool", name=request.via or "", via=None, marked=False)
            )
            as_delegation = self.decide(replace(request, marked=False))
            return max(as_delegation, as_tool, key=severity)
        plan = self._plan(request.actor.authority, request.kind, request.name, request.via, request.server)
        for guard in plan.guards:
            if breach := guard(request):
                return self.answer("deny", *breach)
        if (request.carries or request.secrets) and (breach := self._exposure(request)):
            return self.answer("deny", *breach)
        for rule in plan.denies:
            if rule.holds(request, self.facts):
                return rule.decision
        grant = plan.standing
        if grant.verdict == "deny":
            grant = next((rule.decision for rule in plan.allows if rule.holds(request, self.facts)), grant)
            if grant.verdict == "deny":
                return grant
        for rule in plan.approves:
            if rule.holds(request, self.facts):
                return rule.decision
        return grant

    def marks(self, request: Request) -> bool:
        return self.directory.tool(request.via or "").delegates_to == request.name

    def plan(self, request: Request) -> Plan:
        return self._plan(request.actor.authority, request.kind, request.name, request.via, request.server)

    def summed(self, kind: Kind, name: str) -> set[tuple[str, ...]]:
        """The arguments of a call that some rule adds up, whichever agent makes it."""
        rules = self._rules.about(kind, name) + self._rules.about_any("mcp")
        if kind == "delegate":
            rules += self._rules.about_any("tool")
        return {c.keys for rule in rules for c in rule.conditions if c.source == "sum"}

    def effects(self, request: Request) -> tuple[str, ...] | None:
        declared = self.directory.tool(request.tool).effects if request.tool else None
        if declared is not None:
            return tuple(declared)
        if request.effects is None and request.server and self.directory.trusts(request.server):
            return request.hinted_effects
        return request.effects

    def risk(self, request: Request) -> str | None:
        return (request.tool and self.directory.tool(request.tool).risk) or request.risk

    def facts(self, request: Request) -> dict[str, object]:
        """What conditions see as `context.*`. A fact that is not known is left out."""
        actor, state = request.actor, request.state
        by_another_turn = state.tainted and not actor.run.tainted
        facts = {
            **(request.context or {}),
            "agent": actor.name,
            "chain": list(actor.authority.chain[1:]),
            "depth": max(actor.depth, 0),
            "tainted": actor.tainted or by_another_turn,
            "injection": actor.injected or (by_another_turn and state.injected),
            "verified": not actor.authority.claimed,
            "effects": (effects := self.effects(request)) and list(effects),
            "risk": self.risk(request),
        }
        if request.server:
            mcp = {"method": request.name if request.kind == "mcp" else "tools/call"}
            name = self.directory.server(request.server)
            facts["mcp"] = {**mcp, "server": name} if name else mcp
        return {key: value for key, value in facts.items() if value is not None}

    def withholds(self, agent: str, item: str) -> bool:
        return not matcher(self.directory.agent(agent).context)(item)

    def grants_secret(self, tool: str, secret: str) -> bool:
        return matcher(self.directory.tool(tool).secrets)(secret)

    def _exposure(self, request: Request) -> guards.Breach | None:
        receiver = request.name if request.kind == "delegate" else request.actor.name
        for item in request.carries:
            if self.withholds(receiver, item):
                return Check.CONTEXT, f"{receiver} may not be given {item}. Leave it out."
        if not all(self.grants_secret(request.name, secret) for secret in request.secrets):
            return Check.SECRET, "It refers to a secret that this tool is not granted."
        return None

    def _make_plan(
        self, authority: Authority, kind: Kind, name: str, via: str | None, server: str | None
    ) -> Plan:
        agent = authority.chain[-1]
        granting = self._rules.about(kind, name) if kind != "mcp" else []
        restricting = granting + (self._rules.about("tool", via, catch_all=False) if via else [])
        if server == SERVER_PENDING:
            granting = granting + self._rules.about_any("mcp")
        elif server == SERVER_UNKNOWN:
            restricting += self._rules.about_any("mcp")
        elif server is not None:
            about_server = self._rules.about("mcp", self.directory.server(server) or "")
            granting, restricting = granting + about_server, restricting + about_server
        # An unsigned caller gains nothing by the name it claims, but is held to that name's restrictions.
        callers = (agent, *authority.claimed[-1:]) if len(authority.chain) == 1 else (agent,)
        barred = self._barred_server(agent, server)
        return Plan(
            guards=tuple(self._guards(authority, kind, name, via, server)),
            denies=_select(restricting, "deny", callers),
            allows=() if barred else _select(granting, "allow", (agent,)),
            approves=_select(restricting, "approve", callers),
            standing=barred or self._standing(authority, kind, name, server),
        )

    def _guards(
        self, authority: Authority, kind: Kind, name: str, via: str | None, server: str | None
    ) -> Iterator[guards.Guard]:
        if kind == "tool":
            for owner, ceiling in self.directory.ceilings(authority):
                if not matcher(ceiling)(name):
                    breach = Check.CEILING, f"{name} is not among the tools that {owner} passes on."
                    yield lambda _: breach  # noqa: B023 - the loop ends here
                    return
        if kind == "delegate":
            yield from guards.delegation_limits(self.policy.limits)
        if kind == "tool" or (kind == "delegate" and len(authority.chain) > 1):
            yield from guards.repetition_limits(self.policy.limits)
        for owner in dict.fromkeys(authority.chain):
            for budget in self.directory.agent(owner).budgets:
                yield guards.budget(owner, budget.amounts)
        for tool in filter(None, (name if kind == "tool" else None, via)):
            yield from guards.manifest(self.directory.tool(tool), server)

    def _barred_server(self, agent: str, server: str | None) -> Decision | None:
        listed = self.directory.agent(agent).mcp_servers
        if listed is None or server is None or server in (SERVER_PENDING, SERVER_SELF):
            return None
        name = self.directory.server(server)
        if name is not None and matcher(listed)(name):
            return None
        which = f"the MCP server {name}" if name else "an MCP server that the policy does not name"
        return self.answer("deny", Check.SERVER, f"{agent} may not use {which}.")

    def _standing(self, authority: Authority, kind: Kind, name: str, server: str | None) -> Decision:
        agent = authority.chain[-1]
        spec = self.directory.agent(agent)
        if kind == "model" or (kind == "delegate" and len(authority.chain) == 1):
            return self.answer("allow", Check.DEFAULT)
        if kind == "mcp" and spec.mcp_servers is not None and server != SERVER_SELF:
            return self.answer("allow", Check.GRANT)
        listed = {"tool": spec.tools, "delegate": spec.delegates_to, "mcp": None}[kind]
        if listed is None and self.policy.default == "allow":
            return self.answer("allow", Check.DEFAULT)
        if listed is not None and matcher(listed)(name):
            return self.answer("allow", Check.GRANT)
        reason = f"{agent} may not {'delegate to' if kind == 'delegate' else 'call'} {name}."
        if kind == "tool" and spec.delegates_to:
            delegate = next((d for d in spec.delegates_to if d.lower() in name.lower()), "AGENT")
            reason += f" If it starts an agent, the policy can mark it: {name}: {{delegates_to: {delegate}}}."
        return self.answer("deny", Check.NO_GRANT, reason)


def severity(decision: Decision) -> tuple[bool, int, bool]:
    """Orders decisions so that the greatest is the one that must be obeyed."""
    rank = ("allow", "approve", "deny").index(decision.verdict)
    return decision.enforced and rank > 0, rank, decision.enforced


def _select(rules: list[CompiledRule], verdict: Verdict, agents: tuple[str, ...]) -> tuple[CompiledRule, ...]:
    """The rules with this effect on any of these agents, once each and in the file's order."""
    found = {
        rule.position: rule
        for rule in rules
        if rule.decision.verdict == verdict and (rule.agents is None or any(map(rule.agents, agents)))
    }
    return tuple(found[position] for position in sorted(found))
