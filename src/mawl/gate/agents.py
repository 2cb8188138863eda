"""Agent runs, and the workflows that hold them."""

from __future__ import annotations

import json
from typing import Any

from opentelemetry import trace
from opentelemetry.trace import SpanKind

from mawl import semconv
from mawl._internal import clock
from mawl._internal.endings import Ending
from mawl.content import digest, encode, injection_signals, strings
from mawl.content.attachments import read
from mawl.context.actors import DEEPEST, Actor
from mawl.context.runs import new_id
from mawl.context.tasks import Task
from mawl.decisions import Check, PolicyDenied
from mawl.gate import provenance
from mawl.gate.action import Action, PendingDelegation, nearest
from mawl.gate.calls import AgentCall, Attributes, Call, Mode, Outcome, WorkflowCall
from mawl.gate.nodes import agent_of_node, node_around
from mawl.gate.runtime import Setup
from mawl.gate.span_writer import decision_attributes
from mawl.gate.tools import ToolAction
from mawl.policy import delegation
from mawl.policy.request import Request

_ITEMS_LISTED = 100  # context items, on each delegate's span


class WorkflowAction(Action[WorkflowCall]):
    __slots__ = ("node_agents",)
    noun = "workflow"

    def __init__(self, setup: Setup, call: WorkflowCall, parent: Action[Any] | None) -> None:
        super().__init__(setup, call, parent)
        self.node_agents: dict[str, Actor] = {}  # the latest run here of each agent that has `nodes`

    def start_span(self) -> None:
        if self.call.traced:
            super().start_span()

    def describe(self) -> tuple[str, SpanKind]:
        self.span.attributes = {
            semconv.OPERATION: semconv.INVOKE_WORKFLOW,
            semconv.AGENT_NAME: self.call.name,
            **identity(self.task),
            **self.span.vetted(self.call.attributes or {}),
        }
        return f"{semconv.INVOKE_WORKFLOW} {self.call.name}", SpanKind.INTERNAL

    def before_running(self) -> None:
        if self.call.traced:
            provenance.hear_input(self, _callers(self.task))

    def emptied(self) -> WorkflowCall:
        return WorkflowCall(self.call.name)


class AgentAction(Action[AgentCall]):
    __slots__ = ("carries_on", "delegation", "is_clocked", "is_decided", "node", "owner")
    noun = "agent"

    def __init__(self, setup: Setup, call: AgentCall, parent: Action[Any] | None) -> None:
        super().__init__(setup, call, parent)
        around = node_around(parent)
        self.node = call.node or (around.name if around and around.agent == call.name else None)
        self.owner = agent_of_node(self.node, call.name) if self.node else None
        self.carries_on = False  # from an earlier node of the same agent

    @property
    def name(self) -> str:
        return self.owner or self.call.name

    def joins(self, call: Call) -> bool:
        return isinstance(call, AgentCall) and call.name == self.call.name and call.layer != self.call.layer

    def reads_items(self) -> bool:
        return True

    def encode_input(self) -> bytes:
        return read(self.call.given()).data

    def depends_on_stored(self) -> bool:
        actor, turn, enforcer = self.task.actor, self.task.actor.conversation, self.setup.enforcer
        if enforcer and turn and not turn.loaded:
            is_root, needs = len(actor.authority.chain) == 1, enforcer.needs
            if (is_root and needs.earlier_hand_off(self.name)) or (turn.name.resumed and needs.counts):
                return True
        return super().depends_on_stored()

    def prepare(self) -> Request | None:
        self.is_clocked = False
        self.delegation = pending = self._claim_delegation()
        caller, around, given = pending.caller, self.task, self.call.task
        scope = {**caller.scope, **around.scope}
        if earlier := self._at_earlier_node():
            self.span.actor = earlier.carry_on(around.actor)
            self.task, self.is_decided, self.carries_on = Task(earlier, scope, new_id()), False, True
            return None
        arguments = given if isinstance(given, dict) else {"input": given}
        key = digest(self.data) if self.data else None
        start = Request("delegate", self.name, caller.actor, arguments, key, self.span.started, scope)
        start.handed_off = pending.handed_off
        self.task, self.span.actor = caller, caller.actor  # whose protected items the task may hold
        actor, request = delegation.start_agent(
            start,
            asked=pending.asked if self.name == self.call.name else None,
            around=around.actor,
            carried=self.carried,
            withholds=self.setup.withholds,
        )
        request = start if self.unloaded or actor.depth > DEEPEST else request
        self.task, self.is_decided = Task(actor, scope, new_id()), request is not None
        self.span.actor = actor
        if isinstance(via := pending.via, ToolAction) and self._is_delegate:
            via.delegates(None if via.mode else self.name, self._mode, via.named_by or "late")
        return request

    def _at_earlier_node(self) -> Actor | None:
        """The run that this one continues, if no other agent has handed control to it since."""
        caller = self.delegation.caller
        if self.owner is None:
            return None
        if caller.agent == self.owner:
            return caller.actor
        return None if self.delegation.handed_off else self._node_agents().get(self.owner)

    def _node_agents(self) -> dict[str, Actor]:
        """Those of the graph that it is in, with that graph's subgraphs."""
        found, around = {}, self.parent
        while isinstance(around, WorkflowAction):
            found, around = around.node_agents, around.parent
        return found

    def _claim_delegation(self) -> PendingDelegation:
        call, handed_off = self.call, self.call.mode == semconv.PASS_CONTROL
        places = self.parent.surroundings() if self.parent else ()
        pending = next(filter(None, (place.pending.pop(call.name, None) for place in places)), None)
        if call.handed_by and not (pending and pending.caller is call.handed_by):
            return PendingDelegation(call.handed_by, None, handed_off=True, asked=None)
        if pending:
            pending.handed_off |= handed_off
            return pending
        tool = nearest(self.parent)
        via = tool if isinstance(tool, ToolAction) and not tool.ended else None
        handed_off |= via is not None and via.call.mode == semconv.PASS_CONTROL
        return PendingDelegation(self.task, via, handed_off, asked=None)

    @property
    def _is_delegate(self) -> bool:
        caller = self.delegation.caller
        return bool(caller.agent or caller.actor.authority.claimed) and not self.carries_on

    @property
    def _mode(self) -> Mode:
        return "pass_control" if self.delegation.handed_off else "return_to_caller"

    def decide(self, request: Request, *, approved: bool = False, again: bool = False) -> None:
        super().decide(request, approved=approved or self.call.approved, again=again)
        if self.task.actor.depth > DEEPEST and self.setup.engines and not self.decision.blocks:
            reason = f"No chain of agents may go over {DEEPEST} deep."
            answers = (engine.answer("deny", Check.DEPTH, reason) for engine in self.setup.engines)
            self.decision, self.awaits_approval = max(answers, key=lambda answer: answer.enforced), False
            if self.decision.blocks:
                self.refund()

    def describe(self) -> tuple[str, SpanKind]:
        call = self.call
        attributes = self.span.attributes = {
            semconv.OPERATION: semconv.INVOKE_AGENT,
            semconv.TASK_ID: self.task.id or "",
            **identity(self.task),
            **(decision_attributes(self.decision) if self.is_decided else {}),
            **self.span.vetted(
                {semconv.AGENT_DESCRIPTION: call.description or None, **(call.attributes or {})}
            ),
        }
        if self.node:
            attributes[semconv.NODE_NAME] = self.node
        if self.name != call.name:
            attributes[semconv.NODE_AGENT] = self.name
        if self.data is not None:
            attributes[semconv.INPUT_SIZE] = len(self.data)
        self.describe_input(semconv.INPUT_MESSAGES, self._as_message("user", self.data))
        if self._is_delegate:
            self._describe_delegation()
        if self.setup.enforcer:
            self._describe_authority()
        return f"{semconv.INVOKE_AGENT} {self.name}", call.kind

    def _describe_delegation(self) -> None:
        attributes, pending, actor = self.span.attributes, self.delegation, self.task.actor
        attributes[semconv.DELEGATION_FROM] = (
            pending.caller.agent or pending.caller.actor.authority.claimed[-1]
        )
        attributes[semconv.DELEGATION_MODE] = self._mode
        attributes[semconv.DELEGATION_DEPTH] = actor.depth
        attributes[semconv.DELEGATION_CHAIN] = (*actor.authority.claimed, *actor.authority.chain[1:])
        if pending.caller.id:
            attributes[semconv.DELEGATION_FROM_TASK] = pending.caller.id
        if pending.via:
            attributes[semconv.DELEGATION_VIA] = trace.format_span_id(pending.via.span.ids.span_id)
        if self.setup.capture.on and (reason := self._reason()):
            attributes[semconv.DELEGATION_REASON] = self.span.text(reason)
        if known := actor.items()[-_ITEMS_LISTED:]:
            visible = {item.name for item in known if self.task.sees(item, self.setup.withholds)}
            attributes[semconv.CONTEXT_GRANTED] = sorted(visible)
            attributes[semconv.CONTEXT_WITHHELD] = sorted({item.name for item in known} - visible)

    def _reason(self) -> str | None:
        """Why, in the delegator's words: a `reason` argument, else what its model said with the call."""
        stated = self.delegation.via and self.delegation.via.call.arguments.get("reason")
        return stated if isinstance(stated, str) else self.delegation.caller.last_said

    def _describe_authority(self) -> None:
        from mawl.policy import grants

        engines, actor, via = self.setup.engines, self.task.actor, self.delegation.via
        manifest = via.plan.manifest if isinstance(via, ToolAction) else None
        depths = [depth for engine in engines if (depth := engine.policy.limits.depth) is not None]
        left = grants.budget_left(engines, self.task, self.span.started)
        servers, barred = grants.servers(engines, actor.name)
        lists: Attributes = {
            semconv.TASK_NEEDS: (*self.call.needs, *(manifest.needs if manifest else ())),
            semconv.AGENT_CAPABILITIES: [
                c for e in engines for c in e.directory.agent(actor.name).capabilities
            ],
            semconv.TOOLS_WITHHELD: grants.tools_withheld(engines, actor.authority),
            semconv.SERVERS_GRANTED: servers,
            semconv.SERVERS_WITHHELD: barred,
            semconv.BUDGET_LEFT: json.dumps(left) if left else "",
        }
        attributes = self.span.attributes
        attributes.update({key: value for key, value in lists.items() if value})
        attributes[semconv.TOOLS_GRANTED] = grants.tools(engines, actor.authority)
        if depths:
            attributes[semconv.POLICY_DEPTH_LIMIT] = min(depths)

    def _as_message(self, role: str, data: bytes | None) -> bytes | None:
        """The conventions want an agent's task and answer as messages."""
        if data is None or not self.setup.capture.on:
            return data
        text = json.loads(data) if data.startswith(b'"') else data.decode()
        ending = {"finish_reason": "stop"} if role == "assistant" else {}
        return encode([{"role": role, "parts": [{"type": "text", "content": text}], **ending}])

    def before_running(self) -> None:
        if self.owner:
            self._node_agents()[self.owner] = self.task.actor
        if self.setup.enforcer:
            self.is_clocked = self.setup.enforcer.enter(self.task.actor, clock.now())
        provenance.hear_input(self, _callers(self.delegation.caller))
        if self.tracker:
            provenance.note_model(self)

    def check_result(self, result: Any) -> tuple[Any, Outcome]:
        outcome = self.read(result)
        if self.tracker:
            self.tracker.note_answer(self.delegation.caller.actor, outcome.value)
        if outcome.value is not None and self.task.actor.tainted and self.delegation.caller.agent:
            if signals := injection_signals("\n".join(strings(outcome.value))):
                self.task.actor.taint(injected=True)
                self.span.add({semconv.INJECTION_SIGNALS: signals})
            self.span.add({semconv.OUTPUT_UNTRUSTED: True})
        return result, outcome

    def record_result(self, result: Any, outcome: Outcome) -> None:
        if outcome.value is None:
            return
        output, results, pending = read(outcome.value), self.task.actor.run.results, self.delegation
        shown = self._as_message("assistant", output.data)
        self.record_output(semconv.OUTPUT_MESSAGES, result, outcome, output, shown)
        if found := results.found_in(output.data):
            self.span.add({semconv.OUTPUT_RESULTS: found})
        if pending.caller.agent and not (pending.handed_off or self.carries_on) and self.task.id:
            tracked = results.follow(
                self.task.id, outcome.value, pending.via.call.call_id if pending.via else None
            )
            self.span.add({semconv.RESULT_TRACKED: tracked})

    def check_error(self, error: BaseException) -> BaseException:
        if isinstance(error, PolicyDenied) and (via := self.delegation.via) and not via.ended:
            via.refusal = error
        return error

    def before_ending(self, ending: Ending) -> None:
        if ending == "interrupted" and self.setup.enforcer:
            self.setup.enforcer.pause(self.task.actor)
        if self.is_clocked and self.setup.enforcer:
            self.setup.enforcer.leave(self.task.actor, self.task.scope, clock.now())

    def emptied(self) -> AgentCall:
        return AgentCall(self.call.name)


def _callers(task: Task) -> tuple[str, ...]:
    return task.actor.authority.chain + task.actor.authority.claimed


def identity(task: Task) -> Attributes:
    """Which run this is, and for whom."""
    scoped = {"conversation": semconv.CONVERSATION_ID, "user": semconv.USER_ID, "tenant": semconv.TENANT_ID}
    known: Attributes = {key: str(task.scope[name]) for name, key in scoped.items() if name in task.scope}
    if (turn := task.actor.conversation) and turn.name.source:
        known.setdefault(semconv.CONVERSATION_ID, turn.name.id)
        known |= {
            semconv.CONVERSATION_SOURCE: turn.name.source,
            semconv.CONVERSATION_KEY: turn.subject.id.hex(),
        }
        if turn.name.resumed:
            known[semconv.CONVERSATION_RESUMED] = True
    return known | {semconv.WORKFLOW_ID: task.actor.run.id}
