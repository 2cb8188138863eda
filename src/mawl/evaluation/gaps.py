"""Tells whether data that a trace omits could have changed a simulated decision.

The engine counts an `UNKNOWN` value against the call, so most doubt falls on refusals.
"""

from __future__ import annotations

from dataclasses import replace

from mawl import semconv as sc
from mawl.context.runs import APP
from mawl.decisions import Check, Decision
from mawl.evaluation import recorded
from mawl.evaluation.recorded import has_gaps
from mawl.policy.after import Gate
from mawl.policy.budgets import Budget
from mawl.policy.conditions import UNKNOWN, Condition, dig, parse_path
from mawl.policy.engine import Engine
from mawl.policy.meters import Meter
from mawl.policy.request import SERVER_UNKNOWN, Request
from mawl.policy.rules import CompiledRule
from mawl.policy.sources import Sources
from mawl.traces.dialects.mawl import wrote
from mawl.traces.model import Run, Step

Unknown = Meter | Budget | Gate  # that which has missed a call, since the trace lacks a part of it
_ARGUMENTS = "its arguments were not recorded"
_SERVER = "the trace does not say which MCP server it went to"
_AFTER_GUARDS = {Check.GRANT, Check.DEFAULT, Check.NO_GRANT, Check.SERVER}
_CHECKS = frozenset(Check)


def about_lost_spans(run: Run, step: Step, request: Request, decision: Decision) -> str | None:
    """Why a refusal may be due only to a span that is missing."""
    if not run.missing_parents and not run.lost_spans:
        return None
    # mawl's own spans name their caller, so one that names none was really made outside any agent.
    if decision.rule in (Check.NO_GRANT, Check.SERVER) and request.actor.name == APP and not wrote(step):
        return "its caller's span is missing"
    if decision.rule == Check.AFTER and run.status == "incomplete":
        return "spans are missing from the run"
    return None


class TraceGaps:
    """What is not known of one run so far."""

    def __init__(self, engine: Engine, shared: set[Unknown]) -> None:
        """`shared` is what is not known of the totals that outlast a run and its conversation."""
        self.engine = engine
        self._own, self._shared = set[Unknown](), shared
        self.unscanned = False  # an untrusted result could not be searched for injection
        self.protected: dict[str, str] = {}  # results that were not followed when recorded, and their owners
        self.lost_sources: dict[str, str] = {}  # by their kind, why what they would vouch for is not known
        self.lost_arguments: set[str] = set()  # tools, whose arguments a result might only be repeating

    def note_call(self, request: Request) -> None:
        for part in self.engine.plan(request).totals:
            summed = isinstance(part, Meter) and part.keys and dig(request.arguments, part.keys) is UNKNOWN
            if summed or self._unrecorded_subject(part, request):
                self._unknown(part).add(part)

    def _unknown(self, part: Unknown) -> set[Unknown]:
        return self._shared if part.grouping.needs_store else self._own

    def _unrecorded_subject(self, part: Unknown, request: Request) -> str | None:
        """The path of a value that says whose total it is, if the trace lacks one."""
        facts = self.engine.facts(request)
        for path in part.grouping.per:
            path = (
                "context.conversation" if path == "conversation" and not request.actor.conversation else path
            )
            source, keys = parse_path(path) if "." in path else (None, ())
            if source and has_gaps(dig(request.arguments if source == "args" else facts, keys)):
                return path
        return None

    def _of_total(self, part: Unknown, request: Request) -> str | None:
        if isinstance(part, Gate):
            if any(has_gaps(dig(request.arguments, keys)) for keys in part.mine):
                return _ARGUMENTS
            return f"an earlier call of {part.spec.tool} was not recorded" if part in self._own else None
        if path := self._unrecorded_subject(part, request):
            return f"{path} was not recorded"
        if part in self._unknown(part):
            what = part.what if isinstance(part, Meter) and part.keys else ", ".join(part.grouping.per)
            return f"an earlier call's {what} was not recorded"
        return None

    def _of_guards(self, request: Request, decision: Decision) -> str | None:
        """A budget may be used up, or not, by calls that could not be placed. A gate may have been opened."""
        parts = self.engine.plan(request).totals
        budgets = [part for part in parts if isinstance(part, Budget) and part.concerns(request.kind)]
        gates = [part for part in parts if isinstance(part, Gate) and decision.rule == Check.AFTER]
        if decision.verdict == "deny" and not (gates or str(decision.rule).startswith("budget.")):
            return None
        return next(filter(None, (self._of_total(part, request) for part in gates or budgets)), None)

    def about(self, step: Step, request: Request, decision: Decision) -> str | None:
        """Why this decision cannot be relied on, if it cannot."""
        if request.ungated:
            return self._of_rules(request, decision) if request.ungated == "schema" else None
        if decision.rule == Check.PIN and not wrote(step):
            return "the tool's definition was not recorded"
        if doubt := self._of_guards(request, decision):
            return doubt
        if decision.rule in _CHECKS and decision.rule not in (*_AFTER_GUARDS, Check.INPUT_SCHEMA):
            return None
        schema = self.engine.directory.tool(request.tool).input_schema if request.tool else None
        if schema is not None and (step.input is None or has_gaps(list((request.arguments or {}).values()))):
            return _ARGUMENTS
        if decision.rule == Check.INPUT_SCHEMA:
            return None
        return self._of_rules(request, decision) or (
            None if decision.verdict == "deny" else self._of_exposure(step, request)
        )

    def _of_rules(self, request: Request, decision: Decision) -> str | None:
        plan = self.engine.plan(request)
        if request.server == SERVER_UNKNOWN and (
            decision.rule == Check.SERVER
            or (decision.rule == Check.NO_GRANT and request.kind == "mcp")
            or any(rule.mcp and rule.id == decision.rule for rule in self.engine.policy.rules)
        ):
            return _SERVER
        # The engine's own order: a rule that surely holds settles its step, whatever the others lack.
        sure, gap = self._weigh(plan.denies, request)
        if sure or gap:
            return gap
        if plan.standing.verdict == "deny" and not request.ungated:
            sure, gap = self._weigh(plan.allows, request)
            if not sure:
                return gap
        return self._weigh(plan.approves, request)[1]

    def _weigh(self, rules: tuple[CompiledRule, ...], request: Request) -> tuple[bool, str | None]:
        """Whether one of the rules surely holds; and if none does, what hides whether one might."""
        hidden = None
        for rule in rules:
            gaps = [self._gap(rule, condition, request) for condition in rule.conditions]
            shown = tuple(c for c, gap in zip(rule.conditions, gaps, strict=True) if not gap)
            if replace(rule, conditions=shown).holds(request, self.engine.facts):
                if len(shown) == len(gaps):
                    return True, None
                hidden = hidden or next(filter(None, gaps))
        return False, hidden

    def _of_exposure(self, step: Step, request: Request) -> str | None:
        if step.ruling and step.ruling.rule == Check.SECRET and not request.secrets and step.input is None:
            return _ARGUMENTS
        receiver = request.name if request.kind == "delegate" else request.actor.name
        for item, owner in self.protected.items() if request.kind in ("delegate", "model") else ():
            if owner != receiver and self.engine.withholds(receiver, item):
                return f"the result of {item} was not followed when the run was recorded"
        return None

    def note_result(self, step: Step, request: Request) -> None:
        for gate in self.engine.gates if step.outcome == "ok" and request.tool else ():
            asked = [
                (request.arguments if c.source == "args" else recorded.result(step), c.keys)
                for c in gate.conditions
            ]
            read = [*asked, *((request.arguments, keys) for keys in gate.theirs)]
            if gate.opened_by(request.tool or "") and any(has_gaps(dig(root, keys)) for root, keys in read):
                self._own.add(gate)
        followed = step.attributes.get(sc.POLICY_DIGEST) == self.engine.digest
        if request.tool and not followed and self.engine.directory.tool(request.tool).output == "protected":
            self.protected[request.tool] = request.actor.name

    def _of_origins(self, rule: CompiledRule, condition: Condition, request: Request) -> str | None:
        if condition.keys and has_gaps(dig(request.arguments, condition.keys)):
            return f"{condition.path} was not recorded"
        is_hidden = has_gaps(request.arguments) and any(one.value is None for one in rule.targets(request))
        if not condition.keys and (is_hidden or isinstance(request.arguments, recorded.Unrecorded)):
            return _ARGUMENTS
        if not isinstance(sources := condition.operand, Sources):
            return None
        lost = [
            why
            for kind, why in self.lost_sources.items()
            if (sources.tools if kind == "tool" else kind in sources.people)
        ]
        lost += (
            f"context.{'.'.join(k)} was not recorded"
            for k in sources.context
            if dig(request.context, k) is UNKNOWN
        )
        for found in rule.found(request, condition) or ():
            if not found.vouched and lost:
                return lost[0]
            vouchers = list(filter(sources.accepts, found.origins))
            if vouchers and self.lost_arguments and all(origin.tool for origin in vouchers):
                return f"the arguments of an earlier call of {min(self.lost_arguments)} were not recorded"
        return None

    def _gap(self, rule: CompiledRule, condition: Condition, request: Request) -> str | None:
        if condition.path == "context.injection" and self.unscanned and not request.actor.injected:
            return "an earlier untrusted result was not recorded"
        if condition.source in ("origin", "targets"):
            return self._of_origins(rule, condition, request)
        if condition.source == "context":
            unknown = has_gaps(dig(self.engine.facts(request), condition.keys))
            return f"{condition.path} was not recorded" if unknown else None
        if condition.keys and has_gaps(dig(request.arguments, condition.keys)):
            return f"{condition.path.removeprefix('sum.')} was not recorded"
        meter = rule.meters.get(condition.path)
        return self._of_total(meter, request) if meter else None
