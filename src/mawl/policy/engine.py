"""Decides a request by one policy. It reads the run's state and never changes it."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import cast

from mawl.context.actors import Authority
from mawl.decisions import Check, Decision, Verdict
from mawl.policy import guards
from mawl.policy.after import Gate
from mawl.policy.budgets import Budget
from mawl.policy.directory import CACHED_NAMES, Directory
from mawl.policy.globs import matcher
from mawl.policy.meters import Meter
from mawl.policy.provenance.targets import Target, targets_of, values_at
from mawl.policy.request import SERVER_PENDING, SERVER_SELF, SERVER_UNKNOWN, Kind, Request
from mawl.policy.rules import CompiledRule, RuleIndex
from mawl.policy.schema import Policy
from mawl.policy.subjects import Grouping
from mawl.state import StateError


@dataclass(frozen=True, slots=True)
class Plan:
    """All that can be worked out about a call before its arguments and the run's state are known."""

    guards: tuple[guards.Guard, ...]
    denies: tuple[CompiledRule, ...]
    allows: tuple[CompiledRule, ...]
    approves: tuple[CompiledRule, ...]
    standing: Decision  # the grant that it has with no rule's help, or the refusal for having none
    totals: tuple[Meter | Budget | Gate, ...]  # all that the call is counted in, or is decided by
    reads_taint: bool
    reads_origins: bool


class Engine:
    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self.enforcing = policy.mode == "enforce"
        self.digest = hashlib.sha256(policy.model_dump_json(exclude_defaults=True).encode()).hexdigest()[:12]
        self.directory = Directory(policy)
        answers = ((rule, self.answer(rule.effect, rule.id, rule.reason)) for rule in policy.rules)
        self.rules = RuleIndex(answers, policy.timezone, self.facts, self.targets)
        self.gates = [
            Gate(name, gate, self.facts) for name, spec in policy.tools.items() for gate in spec.gates
        ]
        self.budgets = lru_cache(CACHED_NAMES)(self._make_budgets)
        self._plan = lru_cache(CACHED_NAMES)(self._make_plan)

    def answer(
        self, verdict: Verdict, rule: str, reason: str | None = None, detail: str | None = None
    ) -> Decision:
        return Decision(verdict, str(rule), reason, self.policy.name, self.digest, self.enforcing, detail)

    def unavailable(self, error: StateError) -> Decision:
        return self.answer("deny", Check.STATE, f"The policy's state store cannot be used: {error}.")

    def decide(self, request: Request) -> Decision:
        """The first step that applies: guards, deny rules, the grant, approve rules."""
        if request.marked and not self.marks(request):
            return max(map(self.decide, self.forms(request)), key=severity)
        plan = self._plan(request.actor.authority, request.kind, request.name, request.via, request.server)
        if request.ungated:
            return self._decide_by_rules(plan, request)
        for guard in plan.guards:
            if breach := guard(request):
                return self.answer("deny", *breach)
        if (request.carries or request.secrets) and (breach := self._exposure(request)):
            return self.answer("deny", *breach)
        for rule in plan.denies:
            if rule.holds(request, self.facts):
                return rule.explained(request)
        grant = plan.standing
        if grant.verdict == "deny":
            grant = next((rule.decision for rule in plan.allows if rule.holds(request, self.facts)), grant)
            if grant.verdict == "deny":
                return grant
        for rule in plan.approves:
            if rule.holds(request, self.facts):
                return rule.explained(request)
        return grant

    def _decide_by_rules(self, plan: Plan, request: Request) -> Decision:
        for rule in (*plan.denies, *plan.approves):
            if request.ungated == "schema" and rule.holds(request, self.facts):
                return rule.explained(request)
            if request.ungated == "unseen" and rule.may_hold(request, self.facts):
                reason = f"A rule is for {request.name}, whose calls would not pass the gate. Leave it out."
                return replace(rule.decision, verdict="deny", reason=reason)
        return self.answer("allow", Check.DEFAULT)

    def restricts(self, tool: str, catch_all: bool) -> bool:
        """Whether any deny or approve rule is for this tool."""
        return any(r.decision.verdict != "allow" for r in self.rules.about("tool", tool, catch_all=catch_all))

    def marks(self, request: Request) -> bool:
        return self.directory.tool(request.via or "").delegates_to == request.name

    def forms(self, request: Request) -> tuple[Request, ...]:
        """If only another policy calls this tool a delegation, it must here pass as a tool as well."""
        if not request.marked or self.marks(request):
            return (request,)
        as_tool = replace(request, kind="tool", name=request.via or "", via=None, marked=False)
        return replace(request, marked=False), as_tool

    def plan(self, request: Request) -> Plan:
        return self._plan(request.actor.authority, request.kind, request.name, request.via, request.server)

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
        actor = request.actor
        facts = {
            **(request.context or {}),
            "agent": actor.name,
            "chain": list(actor.authority.chain[1:]),
            "depth": max(actor.depth, 0),
            "tainted": actor.tainted or request.tainted[0],
            "injection": actor.injected or request.tainted[1],
            "verified": not actor.authority.claimed,
            "effects": (effects := self.effects(request)) and list(effects),
            "risk": self.risk(request),
        }
        if request.server:
            mcp = {"method": request.name if request.kind == "mcp" else "tools/call"}
            name = self.directory.server(request.server)
            facts["mcp"] = {**mcp, "server": name} if name else mcp
        return {key: value for key, value in facts.items() if value is not None}

    def targets(self, request: Request) -> list[Target]:
        known = request.found = request.found or {}
        if self not in known:
            tool = request.tool or request.name
            known[self] = targets_of(tool, request.arguments, self.directory.tool(tool))
        return cast(list[Target], known[self])

    def judged_values(self, request: Request) -> list[Target]:
        """A call's targets, and any other values whose origin a rule asks about."""
        plan = self.plan(request)
        conditions = (c for rule in (*plan.denies, *plan.allows, *plan.approves) for c in rule.conditions)
        paths = {c.keys for c in conditions if c.source == "origin" and c.keys}
        return [
            *self.targets(request),
            *(v for keys in paths for v in values_at(request.arguments, keys) or ()),
        ]

    def withholds(self, agent: str, item: str) -> bool:
        return not matcher(self.directory.agent(agent).context)(item)

    def grants_secret(self, tool: str, secret: str) -> bool:
        return matcher(self.directory.tool(tool).secrets)(secret)

    def _exposure(self, request: Request) -> guards.Breach | None:
        receiver = request.name if request.kind == "delegate" else request.actor.name
        for item in request.carries:
            if self.withholds(receiver, item):
                return guards.Breach(Check.CONTEXT, f"{receiver} may not be given {item}. Leave it out.")
        if not all(self.grants_secret(request.name, secret) for secret in request.secrets):
            return guards.Breach(Check.SECRET, "It refers to a secret that this tool is not granted.")
        return None

    def _make_plan(
        self, authority: Authority, kind: Kind, name: str, via: str | None, server: str | None
    ) -> Plan:
        agent = authority.chain[-1]
        granting = self.rules.about(kind, name) if kind != "mcp" else []
        restricting = granting + (self.rules.about("tool", via, catch_all=False) if via else [])
        if server == SERVER_PENDING:
            granting = granting + self.rules.about_any("mcp")
        elif server == SERVER_UNKNOWN:
            restricting += self.rules.about_any("mcp")
        elif server is not None:
            about_server = self.rules.about("mcp", self.directory.server(server) or "")
            granting, restricting = granting + about_server, restricting + about_server
        callers, barred = authority.callers, self._barred_server(agent, server)
        budgets = [budget for owner in authority.owners for budget in self.budgets(owner)]
        tools = [tool for tool in (name if kind == "tool" else None, via) if tool]
        gates = [gate for gate in self.gates if any(map(gate.guards, tools))]
        # A total counts the calls of every agent, whichever the rule is for.
        meters = dict.fromkeys(meter for rule in restricting for meter in rule.meters.values())
        asked = [rule for rule in granting + restricting if not rule.agents or any(map(rule.agents, callers))]
        return Plan(
            guards=(
                *self._limits(authority, kind, name),
                *(budget.breach for budget in budgets),
                *(gate.breach for gate in gates),
                *(guard for tool in tools for guard in guards.manifest(self.directory.tool(tool), server)),
            ),
            denies=_select(restricting, "deny", callers),
            allows=() if barred else _select(granting, "allow", (agent,)),
            approves=_select(restricting, "approve", callers),
            standing=barred or self._standing(authority, kind, name, server),
            totals=(*meters, *budgets, *gates),
            reads_taint=any(rule.reads_taint for rule in asked),
            reads_origins=any(rule.reads_origins for rule in asked),
        )

    def _make_budgets(self, owner: str) -> list[Budget]:
        timezone = self.policy.timezone
        return [
            Budget(owner, spec.amounts, Grouping.of(spec, timezone, crosses_turns=False), self.facts)
            for spec in self.directory.agent(owner).budgets
        ]

    def _limits(self, authority: Authority, kind: Kind, name: str) -> Iterator[guards.Guard]:
        if kind == "tool":
            for owner, ceiling in self.directory.ceilings(authority):
                if not matcher(ceiling)(name):
                    breach = guards.Breach(
                        Check.CEILING, f"{name} is not among the tools that {owner} passes on."
                    )
                    yield lambda _: breach  # noqa: B023 - the loop ends here
                    return
        if kind == "delegate":
            yield from guards.delegation_limits(self.policy.limits)
        if kind == "tool" or (kind == "delegate" and len(authority.chain) > 1):
            yield from guards.repetition_limits(self.policy.limits)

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
