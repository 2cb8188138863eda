"""Agent runs, and the workflows that hold them."""

from __future__ import annotations

import json
import time
from typing import TYPE_CHECKING, Any

from opentelemetry import trace

from mawl import semconv
from mawl.content import digest, encode, injection_signals, strings
from mawl.diagnostics import contained
from mawl.gate import delegation
from mawl.gate.action import Action
from mawl.gate.calls import AgentCall, Attributes, Call, ToolCall, WorkflowCall
from mawl.gate.delegation import Ticket
from mawl.gate.tasks import Task, new_id
from mawl.policy.decision import PolicyDenied
from mawl.policy.request import Request

if TYPE_CHECKING:
    from mawl.policy.referee import Ending, Referee


class WorkflowAction(Action[WorkflowCall]):
    __slots__ = ()
    noun = "workflow"

    def emptied(self) -> WorkflowCall:
        return WorkflowCall(self.call.name)

    def open(self) -> None:
        if self.call.traced:
            super().open()

    def describe(self) -> None:
        self.recording.attributes.update(
            {
                semconv.OPERATION: semconv.INVOKE_WORKFLOW,
                semconv.AGENT_NAME: self.call.name,
                **identity(self.task),
                **self.recording.vetted(self.call.attributes or {}),
            }
        )
        self.recording.attributes.pop(semconv.TASK_ID, None)  # that of the agent around it


class AgentAction(Action[AgentCall]):
    __slots__ = ("clocked_by", "ticket")
    noun = "agent"

    def emptied(self) -> AgentCall:
        return AgentCall(self.call.name)

    def prepare(self) -> Request | None:
        self.clocked_by: Referee | None = None
        self.ticket = ticket = self._find_ticket()
        caller, name = ticket.caller, self.call.name
        key = None if self.data is None else digest(self.data)
        if ticket.via and ticket.via.admission and ticket.decided:
            key = ticket.via.admission.request.key  # what a later delegation to it will be compared by
        actor = caller.actor.start(name, handed_off=ticket.handed_off, task=key)
        # A hand-off's target also reads what the workflow's other agents have left in the shared state.
        actor.tainted |= self.task.actor.tainted
        actor.injected |= self.task.actor.injected
        self.task = Task(actor, caller.workflow, {**caller.scope, **self.task.scope}, new_id())
        carries = self.note_carried(name, actor.depth)
        if ticket.decided and semconv.CONTEXT_LEAKED not in self.recording.attributes:
            return None
        given = self.call.task
        return Request(
            "delegate",
            name,
            caller.actor,
            arguments=given if isinstance(given, dict) else {"input": given},
            key=key,
            at=time.monotonic(),
            context=self.task.scope,
            handed_off=ticket.handed_off,
            carries=carries,
        )

    def _find_ticket(self) -> Ticket:
        handed_off = self.call.mode == semconv.PASS_CONTROL
        ticket = delegation.claim(self.call.name, self.parent)
        if self.call.handed_by and not (ticket and ticket.caller is self.call.handed_by):
            return Ticket(self.call.handed_by, None, handed_off=True, decided=False)
        if ticket is None:
            *_, nearest = None, *delegation.surroundings(self.parent)
            via = nearest if nearest and isinstance(nearest.call, ToolCall) and not nearest.ended else None
            handed_off |= via is not None and via.call.mode == semconv.PASS_CONTROL
            return Ticket(self.task, via, handed_off, decided=False)
        ticket.handed_off |= handed_off
        asked = ticket.via and ticket.via.admission
        if asked and asked.request.hands_back and not ticket.handed_off:
            ticket.decided = False  # it was let through as a possible hand-back, and is none
        return ticket

    def admit(self, request: Request, *, approved: bool = False, again: bool = False) -> None:
        super().admit(request, approved=approved or self.call.approved, again=again)

    def clear(self) -> None:
        super().clear()
        self.clocked_by = self.setup.referee
        if self.clocked_by:
            self.clocked_by.enter(self.task.actor, time.monotonic())

    def describe(self) -> None:
        attributes = self.recording.attributes
        attributes.update({semconv.OPERATION: semconv.INVOKE_AGENT, semconv.AGENT_NAME: self.call.name})
        attributes.update(identity(self.task))
        if self.call.attributes:
            attributes.update(self.recording.vetted(self.call.attributes))
        if self.call.description:
            attributes[semconv.AGENT_DESCRIPTION] = self.call.description
        if self.data is not None:
            attributes[semconv.INPUT_SIZE] = len(self.data)
        self.describe_input(semconv.INPUT_MESSAGES, self._as_message("user", self.data))
        if self.ticket.caller.agent or self.ticket.caller.actor.authority.claimed:
            self._describe_delegation()
        if self.setup.referee:
            self._describe_authority(self.setup.referee)

    def span_kind(self) -> trace.SpanKind:
        return self.call.kind

    def _describe_delegation(self) -> None:
        attributes, ticket, actor = self.recording.attributes, self.ticket, self.task.actor
        caller = ticket.caller.actor
        mode = semconv.PASS_CONTROL if ticket.handed_off else semconv.RETURN_TO_CALLER
        attributes[semconv.DELEGATION_FROM] = ticket.caller.agent or caller.authority.claimed[-1]
        attributes[semconv.DELEGATION_MODE] = mode
        attributes[semconv.DELEGATION_DEPTH] = actor.depth
        attributes[semconv.DELEGATION_CHAIN] = (*actor.authority.claimed, *actor.authority.chain[1:])
        if ticket.caller.id:
            attributes[semconv.DELEGATION_FROM_TASK] = ticket.caller.id
        if via := ticket.via:
            attributes[semconv.DELEGATION_VIA] = trace.format_span_id(
                via.recording.span.get_span_context().span_id
            )
            via.recording.add({semconv.TRANSFER_MODE: mode})
            if semconv.TRANSFER_TARGET not in via.recording.attributes:
                via.recording.add({semconv.TRANSFER_TARGET: self.call.name, semconv.TARGET_NAMED_BY: "late"})
        if self.setup.capture.on and (reason := self._reason()):
            attributes[semconv.DELEGATION_REASON] = self.recording.text(reason)
        if items := self.task.workflow.memory.items:
            visible = {
                item.name for item in items if item.visible_to(self.task.actor, self.task.id, self.setup)
            }
            attributes[semconv.CONTEXT_GRANTED] = sorted(visible)
            attributes[semconv.CONTEXT_WITHHELD] = sorted({item.name for item in items} - visible)

    def _reason(self) -> str | None:
        """Why, in the delegator's words: a `reason` argument, else what its model said with the call."""
        stated = self.ticket.via and self.ticket.via.call.arguments.get("reason")
        return stated if isinstance(stated, str) else self.ticket.caller.last_said

    def _describe_authority(self, referee: Referee) -> None:
        from mawl.policy import grants

        engines, actor, via = referee.engines, self.task.actor, self.ticket.via
        needs = (*self.call.needs, *(referee.manifests.of(via.call.name).needs if via else ()))
        capabilities = [
            name for engine in engines for name in engine.directory.agent(actor.name).capabilities
        ]
        depths = [depth for engine in engines if (depth := engine.policy.limits.depth) is not None]
        left = grants.budget_left(engines, actor, time.monotonic())
        servers, barred = grants.servers(engines, actor.name)
        lists: Attributes = {
            semconv.TASK_NEEDS: needs,
            semconv.AGENT_CAPABILITIES: capabilities,
            semconv.TOOLS_WITHHELD: grants.tools_withheld(engines, actor.authority),
            semconv.SERVERS_GRANTED: servers,
            semconv.SERVERS_WITHHELD: barred,
            semconv.BUDGET_LEFT: json.dumps(left) if left else "",
        }
        attributes = self.recording.attributes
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

    def joins(self, call: Call) -> bool:
        return isinstance(call, AgentCall) and call.name == self.call.name and call.layer != self.call.layer

    def conclude(self, result: Any) -> Any:
        outcome = self.read(result)
        if outcome.value is not None and self.task.actor.tainted and self.ticket.caller.agent:
            if signals := injection_signals("\n".join(strings(outcome.value))):
                self.task.actor.taint(injected=True)
                self.recording.add({semconv.INJECTION_SIGNALS: signals})
            self.recording.add({semconv.OUTPUT_UNTRUSTED: True})
        if outcome.value is not None:
            with contained("recording an answer"):
                data = encode(outcome.value)
                self.record_output(
                    semconv.OUTPUT_MESSAGES, result, outcome, data, self._as_message("assistant", data)
                )
                self._follow(outcome.value, data)
        self.close_with(outcome)
        return result

    def _follow(self, answer: object, data: bytes) -> None:
        results, ticket = self.task.workflow.results, self.ticket
        if found := results.found_in(data):
            self.recording.add({semconv.OUTPUT_RESULTS: found})
        if ticket.caller.agent and not ticket.handed_off and self.task.id:
            tracked = results.follow(self.task.id, answer, ticket.via.call.call_id if ticket.via else None)
            self.recording.add({semconv.RESULT_TRACKED: tracked})

    def fail(self, error: BaseException) -> BaseException:
        if isinstance(error, PolicyDenied) and (via := self.ticket.via):
            via.refusal = error
        return super().fail(error)

    def close(self, ending: Ending) -> None:
        if self.clocked_by:
            self.clocked_by.leave(self.task.actor, time.monotonic())
        super().close(ending)


def identity(task: Task) -> Attributes:
    scoped = {"conversation": semconv.CONVERSATION_ID, "user": semconv.USER_ID, "tenant": semconv.TENANT_ID}
    attributes: Attributes = {
        key: str(task.scope[name]) for name, key in scoped.items() if name in task.scope
    }
    attributes[semconv.WORKFLOW_ID] = task.workflow.id
    if task.id:
        attributes[semconv.TASK_ID] = task.id
    return attributes
