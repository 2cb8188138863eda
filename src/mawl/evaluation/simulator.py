"""Puts a recorded run's calls to the policy engine, in the order and the form in which the gate would have.

The run is taken as it happened. A call that is refused here is not charged, and opens no `after` gate,
but the calls that followed it are still decided.
"""

from __future__ import annotations

import heapq
from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import inf
from typing import cast

from mawl import semconv as sc
from mawl._internal.endings import Ending
from mawl.content import injection_signals
from mawl.context.actors import Actor, Authority
from mawl.context.charges import CONVERSATION
from mawl.context.policy_state import PolicyState
from mawl.context.runs import APP, RunState
from mawl.context.stored import Turn, TurnName
from mawl.decisions import Check, Decision
from mawl.errors import MawlError
from mawl.evaluation import recorded
from mawl.evaluation.gaps import TraceGaps, Unknown, about_lost_spans
from mawl.evaluation.recorded_nodes import RecordedNodes, graph_of
from mawl.evaluation.recorded_origins import RecordedOrigins
from mawl.policy import delegation
from mawl.policy.conditions import UNKNOWN, parse_path
from mawl.policy.enforcer import Admission, Enforcer
from mawl.policy.request import FACTS, FETCHING_METHODS, Request
from mawl.policy.schema import Policy
from mawl.policy.sources import Sources
from mawl.state import Subject
from mawl.state.memory import MemoryStore
from mawl.traces.dialects.mawl import wrote
from mawl.traces.model import Run, Step

DEEPEST = (
    500  # delegations in a chain. Each call is held to every ceiling above it, so the cost is the square
)
_SCOPED = {"user": sc.USER_ID, "tenant": sc.TENANT_ID, "conversation": sc.CONVERSATION_ID}


def is_too_deep(run: Run) -> bool:
    return len(run.delegations) > DEEPEST and any(link.depth > DEEPEST for link in run.delegations)


@dataclass(slots=True)
class Case:
    """One decision. A step can have several, and then its last one stands."""

    step: Step
    request: Request
    decision: Decision
    doubt: str | None = None  # why the decision cannot be relied on


class PolicySimulator:
    """Give it runs in the order they happened: conversations and circuit breakers outlast a run."""

    def __init__(self, policy: Policy) -> None:
        self.enforcer = Enforcer([policy], _TraceTimeStore())
        [self.engine] = self.enforcer.engines
        self.nodes = RecordedNodes(policy) if any(spec.nodes for spec in policy.agents.values()) else None
        self.conversations: dict[Subject, TraceGaps] = {}
        self.sessions: dict[str, tuple[PolicyState, TraceGaps]] = {}  # of MCP clients
        self.unknown_totals: set[Unknown] = set()  # of those that are kept for users, orders and the like
        totalled = [*policy.rules, *(budget for agent in policy.agents.values() for budget in agent.budgets)]
        pers = (path for spec in totalled for path in spec.per_paths if "." in path)
        paths = map(parse_path, (*pers, *(path for rule in policy.rules for path in rule.when)))
        asked = {keys[0] for source, keys in paths if source == "context"}
        operands = (condition.operand for rule in self.engine.rules.all for condition in rule.conditions)
        asked |= {keys[0] for one in operands if isinstance(one, Sources) for keys in one.context}
        # What else `mawl.scope` was given is never on a span.
        self.unrecorded: dict[str, object] = dict.fromkeys(asked - {*FACTS, *_SCOPED}, UNKNOWN)

    def cases(self, run: Run) -> list[Case]:
        if is_too_deep(run):
            raise MawlError(
                f"run {run.id[:12]} has a chain of over {DEEPEST} delegations, which is more than "
                "a policy can be tried on; leave that run out"
            )
        return _Simulation(self, run).play()

    def forget(self) -> None:
        self.conversations.clear()
        self.sessions.clear()
        self.unknown_totals.clear()
        self.enforcer.forget(_TraceTimeStore())


class _TraceTimeStore(MemoryStore):
    """Its records expire by the time of the trace."""

    time = 0.0

    def now(self) -> float:
        return self.time


@dataclass(slots=True)
class _Place:
    """Where the calls inside a step stand."""

    actor: Actor
    scope: dict[str, object]
    gaps: TraceGaps
    doubt: str | None = None  # why the actor may be the wrong one


class _Simulation:
    def __init__(self, simulator: PolicySimulator, run: Run) -> None:
        self.simulator, self.run = simulator, run
        self.enforcer, self.engine = simulator.enforcer, simulator.engine
        self.store = cast(_TraceTimeStore, self.enforcer.store)
        self.clocked: set[Step] = set()
        self.cases: list[Case] = []
        self.places: dict[Step, _Place] = {}
        self.roots: dict[object, _Place] = {}
        self.open: dict[Step, Admission] = {}
        self.asked: dict[Step, Request] = {}  # tool calls that were decided as delegations, until used
        self.nodes = simulator.nodes
        self.node_agents: dict[tuple[Step | None, str], Actor] = {}  # the latest run of each, by its graph
        self.taken_over: dict[Step | None, _Place] = {}  # by a listed node, from the step that it acted for
        self.origins = self.enforcer.provenance and RecordedOrigins(self.enforcer.provenance, run)

    def play(self) -> list[Case]:
        ending: list[tuple[int, int, Step]] = []
        for order, step in enumerate(_causes_first(self.run.steps)):
            while ending and ending[0][0] <= step.start:
                self.end(heapq.heappop(ending)[2])
            self.begin(step)
            heapq.heappush(ending, (step.end, -order, step))
        for _, _, step in sorted(ending):
            self.end(step)
        return self.cases

    def begin(self, step: Step) -> None:
        self.store.time = step.start / 1e9
        around = self.places.get(step.parent) if step.parent else None
        place = around or self.root(step)
        if step.kind in ("agent", "workflow"):
            place = self.scoped(step, place)
        if self.nodes:
            place = self.in_graph(step, place, self.nodes)
        self.places[step] = place
        if step.kind == "agent":
            self.start_agent(step, place)
        elif step.kind == "tool" and (step.ruling or step.delegation or not step.plumbing):
            self.start_tool(step, place)
        elif step.kind == "model":
            request = self.request(step, place)
            request.arguments, request.key, request.size = {}, None, step.input_size or 0
            request.provider = step.provider
            request.carries = recorded.names(step, sc.CONTEXT_CARRIED)
            self.decide(step, request)
        elif step.kind == "mcp" and step.name in FETCHING_METHODS:
            self.decide(step, self.request(step, place))
        if self.origins:
            self.origins.begin(step, self.places[step].actor, self.places[step].gaps)

    def root(self, step: Step) -> _Place:
        """Each outermost call that the gate saw is a run of its own. Another instrumentor's trace is one."""
        get = step.attributes.get
        key = str(get(sc.WORKFLOW_ID) or step.span_id) if wrote(step) else None
        if key not in self.roots:
            scope = self.simulator.unrecorded | ({} if wrote(step) else dict.fromkeys(_SCOPED, UNKNOWN))
            state, gaps = PolicyState(), self.new_gaps()
            if isinstance(session := get(sc.MCP_RUN), str):
                state, gaps = self.simulator.sessions.setdefault(session, (state, gaps))
            actor = Actor(RunState(state), _inherited(step))
            if get(sc.TAINTED) is True:  # by something that came before this trace
                actor.taint()
            self.roots[key] = _Place(actor, scope, gaps)
        return self.roots[key]

    def scoped(self, step: Step, place: _Place) -> _Place:
        given = {name: str(step.attributes[key]) for name, key in _SCOPED.items() if key in step.attributes}
        actor, gaps = place.actor, place.gaps
        get, tenant = step.attributes.get, given.get("tenant")
        turn = None
        if source := get(sc.CONVERSATION_SOURCE):
            subject = Subject.of(tenant, CONVERSATION, str(source), str(get(sc.CONVERSATION_KEY)))
            name = TurnName(
                subject, given.pop("conversation", ""), str(source), get(sc.CONVERSATION_RESUMED) is True
            )
            if actor.conversation is None:
                actor = actor.in_turn(
                    turn := Turn(self.store, name, keeps_runs=self.enforcer.needs.resumed_run)
                )
        elif "conversation" in given and "conversation" not in place.scope and get(sc.SCOPE_SPAN):
            name = TurnName(Subject.of(tenant, CONVERSATION, given["conversation"]), given["conversation"])
            actor = actor if actor.parent else Actor(RunState(PolicyState()), actor.authority)
            state = actor.run.state
            state.turn = turn = Turn(self.store, name)
            state.copy_to(turn, state.totals())
        if turn:
            gaps = self.simulator.conversations.setdefault(turn.subject, gaps)
            actor.load()
        return _Place(actor, place.scope | given, gaps, place.doubt)

    def in_graph(self, step: Step, place: _Place, nodes: RecordedNodes) -> _Place:
        """Where a step stands if its node, which was no agent when it was recorded, is now one."""
        place = replace(place, doubt=place.doubt or nodes.doubt(step))
        if sc.NODE_CALLER not in step.attributes:
            if step.kind not in ("agent", "workflow"):
                self.taken_over.pop(step.parent, None)  # control is back with the recorded agent
            return place
        link = step.delegation if step.kind == "agent" else None
        holder = link.caller if link and link.caller else step.parent
        before = self.taken_over.get(holder) or (self.places.get(holder, place) if link and holder else place)
        owner = nodes.caller_of(step)
        if owner is None or owner == before.actor.name:
            return before if owner or step.kind != "agent" else place
        is_from_agent = holder is not None and holder.kind == "agent"
        actor = None if is_from_agent else self.node_agents.get((graph_of(step), owner))
        if actor is None:
            at = step.start / 1e9
            start = Request("delegate", owner, before.actor, recorded.Unrecorded(), None, at, place.scope)
            start.handed_off = is_from_agent
            actor = before.actor.start(owner, handed_off=is_from_agent)
            self.node_agents[graph_of(holder if holder and is_from_agent else step), owner] = actor
            if is_from_agent:
                why = f"the trace does not say whether {before.actor.name} chose to go to {owner}"
                if (decision := self.enforcer.admit(start).decision).verdict != "allow":
                    before = replace(before, doubt=why)
                    self.cases.append(Case(step, start, decision, why))
        self.taken_over[holder] = after = replace(before, actor=actor.carry_on(place.actor))
        return after

    def new_gaps(self) -> TraceGaps:
        return TraceGaps(self.engine, self.simulator.unknown_totals)

    def request(self, step: Step, place: _Place) -> Request:
        assert step.kind in ("tool", "model", "mcp")
        at, server = step.start / 1e9, recorded.server_of(step)
        arguments = recorded.Partial() if step.kind == "model" else recorded.arguments(step)
        request = Request(
            step.kind, step.name, place.actor, arguments, step.input_key, at, place.scope, server
        )
        if (ungated := step.attributes.get(sc.UNGATED)) in ("schema", "unseen"):
            request.ungated = ungated
        return request

    def start_tool(self, step: Step, place: _Place) -> None:
        get, asked = step.attributes.get, step.delegation
        request = self.request(step, place)
        request.effects = (
            recorded.names(step, sc.TOOL_EFFECTS) if sc.TOOL_EFFECTS in step.attributes else None
        )
        request.risk, request.definition = get(sc.TOOL_RISK), get(sc.TOOL_DEFINITION)
        request.isolated = get(sc.TOOL_ISOLATED) is True
        # Another instrumentor does not say when the target was known, so the policy needs no mark for it.
        named = asked is not None and (get(sc.TARGET_NAMED_BY) == "framework" or not wrote(step))
        marked = self.enforcer.manifests.of(step.name).delegates_to
        if ((asked and named) or marked) and not request.ungated:
            handed_off = True if asked and asked.mode == sc.PASS_CONTROL else None
            if asked and named and not handed_off and not (asked.child and asked.child.ruling):
                handed_off = False  # else the gate would have decided again when the delegate started
            request = self.asked[step] = delegation.of_tool_call(
                request,
                named=asked.target if asked and named else None,
                marked=marked,
                handed_off=handed_off,
                carried=_carried_by(asked.child if asked and asked.child else step),
            )
        else:
            request.secrets = recorded.secrets(step)
        self.decide(step, request)

    def hand_off_late(self, step: Step) -> None:
        """A tool that turned out to pass control is then decided as that delegation too."""
        asked, first = step.delegation, self.open.get(step)
        if not (asked and first and first.charged and asked.mode == sc.PASS_CONTROL):
            return
        if first.request.kind == "delegate" and first.request.name == asked.target:
            return
        if asked.child and asked.child.ruling:  # the framework did not say so until the delegate started
            return
        owner = self.nodes and asked.child and self.nodes.agent_of(asked.child)
        if owner and owner in (first.request.actor.name, first.request.name):
            return
        self.asked[step] = delegation.of_late_hand_off(
            first.request, step.name, owner or asked.target, _carried_by(step)
        )
        self.decide(step, self.asked[step])

    def start_agent(self, step: Step, around: _Place) -> None:
        link = step.delegation
        via = link.via if link else step.parent
        while not link and via and via.kind == "workflow":
            via = via.parent
        origin = self.places.get(link.caller, around) if link and link.caller else around
        handed_off = link is not None and link.mode == sc.PASS_CONTROL
        owner = self.nodes and self.nodes.agent_of(step)
        if self.nodes and self.nodes.caller_of(step) == around.actor.name:  # a listed node awaits it
            origin, handed_off = around, False
        elif link and link.caller in self.taken_over:
            origin = self.taken_over[link.caller]
        if via:
            self.hand_off_late(via)
        name = owner or step.name
        asked = self.asked.pop(via) if via in self.asked and self.asked[via].name == name else None
        at, scope = step.start / 1e9, origin.scope | around.scope
        earlier = self.node_agents.get((graph_of(step), owner)) if owner and not handed_off else None
        if earlier := (origin.actor if origin.actor.name == owner else earlier):
            actor, request = earlier.carry_on(around.actor), None
        else:
            # A span has an agent's task as a message, without the names of its arguments.
            start = Request("delegate", name, origin.actor, recorded.Unrecorded(), step.input_key, at, scope)
            start.handed_off = handed_off
            actor, request = delegation.start_agent(
                start,
                asked=asked,
                around=around.actor,
                carried=_carried_by(step),
                withholds=self.enforcer.withholds,
            )
        if owner:
            self.node_agents[graph_of(step), owner] = actor
        self.places[step] = _Place(actor, scope, origin.gaps, around.doubt or origin.doubt)
        if request:
            self.decide(step, request)
        if self.enforcer.enter(actor, at):
            self.clocked.add(step)

    def decide(self, step: Step, request: Request) -> None:
        admission, gaps = self.enforcer.admit(request), self.places[step].gaps
        approval = step.ruling.approval if step.ruling else None
        runs = admission.charged or (
            admission.decision.verdict == "approve" and approval in (None, "approved")
        )
        if admission.charges:  # or the rules, tried again below, would count this call twice
            self.enforcer.refund(admission)
        doubt = self.places[step].doubt or about_lost_spans(self.run, step, request, admission.decision)
        doubt = doubt or gaps.about(step, request, admission.decision)
        if doubt:  # take it to have gone as it did
            runs = recorded.ran(step)
        (self.enforcer.charge if runs else self.enforcer.refund)(admission)
        if admission.charged:
            gaps.note_call(request)
        if isinstance(waited := step.attributes.get(sc.APPROVAL_SECONDS), float) and 0 < waited < inf:
            self.enforcer.wait(request.actor, request.at, 1)
            self.enforcer.wait(request.actor, request.at + waited, -1)
        self.open[step] = admission
        self.cases.append(Case(step, request, admission.decision, doubt))

    def end(self, step: Step) -> None:
        now, place = step.end / 1e9, self.places[step]
        self.store.time = now
        if step.kind == "agent":
            self.end_agent(step, place)
        elif step.kind == "tool":
            self.hand_off_late(step)
        admission = self.open.pop(step, None)
        if admission is None or not admission.charged or not recorded.ran(step):
            return
        if step.attributes.get(sc.HANDED_OVER):
            self.absorb(step, admission.request, place)  # its result comes back by way of the app
            return
        ending: Ending = "failed" if step.outcome == "denied" else step.outcome
        if step.kind == "model":
            self.spend(step, admission)
        elif step.kind != "agent":
            if step.kind == "tool" and self.review(step, admission.request):
                ending = "failed"
            elif ending in ("ok", "failed"):
                self.absorb(step, admission.request, place)
            if admission.opens:
                self.enforcer.note_result(admission, recorded.result(step))
        if self.origins and ending == step.outcome:
            self.origins.end(step, admission, place.gaps)
        self.enforcer.settle(admission, ending, now)

    def end_agent(self, step: Step, place: _Place) -> None:
        if step.outcome == "interrupted":
            self.enforcer.pause(place.actor)
        if step in self.clocked:
            self.enforcer.leave(place.actor, place.scope, step.end / 1e9)
        if place.actor.tainted and step.attributes.get(sc.INJECTION_SIGNALS):
            place.actor.taint(injected=True)

    def spend(self, step: Step, admission: Admission) -> None:
        if step.usage or step.outcome in ("ok", "cancelled") or step.attributes.get(sc.USAGE_ESTIMATED):
            usage = step.usage.billed() if step.usage else None
            self.enforcer.spend(
                admission, usage, step.end / 1e9, step.output_size, step.attributes.get(sc.RESPONSE_MODEL)
            )

    def absorb(self, step: Step, request: Request, place: _Place) -> None:
        place.gaps.note_result(step, request)
        if not self.enforcer.manifests.untrusted(request):
            return
        scanned = bool(step.attributes.get(sc.OUTPUT_UNTRUSTED))
        signals = step.attributes.get(sc.INJECTION_SIGNALS) if scanned else None
        if not scanned:
            read = step.error_message or recorded.result(step)
            signals = injection_signals("\n".join(recorded.texts(read)))
            place.gaps.unscanned |= recorded.has_gaps(read)
        place.actor.taint(injected=bool(signals))

    def review(self, step: Step, request: Request) -> bool:
        """Hold a tool's result to its manifest. Returns whether the agent would have been kept from it."""
        manifest = self.enforcer.manifests.of(step.name)
        withheld = step.attributes.get(sc.POLICY_STAGE) == "result" and step.outcome == "denied"
        waited = step.ruling is not None and step.ruling.approval is not None
        refusal = doubt = None
        if manifest.timeout and not waited and (step.end - step.start) / 1e9 > manifest.timeout[0]:
            refusal = manifest.timeout[1]
        elif manifest.result_checks and (step.outcome == "ok" or withheld):
            result = recorded.result(step)
            refusal = manifest.review(result, step.output_size or 0)
            shaped = self.engine.directory.tool(step.name).output_schema is not None
            too_big = refusal is not None and refusal.rule == Check.OUTPUT_SIZE
            if not too_big and (step.output_size is None or (shaped and recorded.has_gaps(result))):
                refusal, doubt = None, "its result was not recorded"
        if refusal or doubt:
            decision = refusal or self.engine.answer("deny", Check.OUTPUT_SCHEMA)
            self.cases.append(Case(step, request, decision, doubt))
        return refusal is not None and refusal.blocks


def _carried_by(step: Step) -> delegation.Carried:
    return lambda _agent, _depth: recorded.names(step, sc.CONTEXT_CARRIED)


def _inherited(step: Step) -> Authority:
    """The chain above an outermost step, which is in another process or in spans that were lost."""
    get = step.attributes.get
    if step.kind == "agent":
        source = step.delegation.source if step.delegation and not step.delegation.caller else APP
        above = recorded.names(step, sc.DELEGATION_CHAIN)[:-1] or (source,)
    else:
        caller = get(sc.AGENT_NAME) if step.kind != "workflow" and wrote(step) else None
        above = recorded.names(step, sc.DELEGATION_CHAIN) or (str(caller or APP),)
    above = () if above == (APP,) else above
    return Authority(claimed=above) if get(sc.CALLER_VERIFIED) is False else Authority((APP, *above))


def _causes_first(steps: list[Step]) -> Iterator[Step]:
    """In order of starting, except where clocks disagreed and put a step before what led to it."""
    seen: set[Step] = set()
    for step in steps:
        pending = [] if step in seen else [step]
        seen.add(step)
        while pending:
            top = pending[-1]
            link = top.delegation if top.kind == "agent" else None
            causes = (top.parent, link.caller, link.via) if link else (top.parent,)
            if cause := next((cause for cause in causes if cause is not None and cause not in seen), None):
                seen.add(cause)
                pending.append(cause)
            else:
                yield pending.pop()
