"""A call on its way through the gate: open the span, decide, run or refuse, record."""

from __future__ import annotations

import json
import time
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar

from opentelemetry import context, trace
from opentelemetry.trace import SpanKind

from mawl import semconv
from mawl.content import digest, encode
from mawl.content.plain import reads_alike
from mawl.diagnostics import contained, report
from mawl.gate import interceptors, runtime
from mawl.gate.approval import Answer, ApprovalRequest
from mawl.gate.calls import Attributes, Call, Outcome
from mawl.gate.passage import Passage
from mawl.gate.recording import Recording, decision_attributes, error_type
from mawl.gate.runtime import Tokens
from mawl.gate.tape import Tape
from mawl.gate.tasks import Task
from mawl.policy.decision import Check, Decision, PolicyDenied
from mawl.policy.request import Request

if TYPE_CHECKING:
    from mawl.gate.delegation import Ticket
    from mawl.policy.referee import Admission, Ending

C = TypeVar("C", bound=Call)
OBSERVED = Decision("allow")  # the decision when there is no policy


class Action(Passage, Generic[C]):
    """The path that every kind of call takes. Subclasses fill in `prepare` and `conclude`."""

    __slots__ = (
        "__weakref__",
        "admission",
        "awaits_approval",
        "call",
        "data",
        "decision",
        "ended",
        "layers",
        "parent",
        "recording",
        "refusal",
        "setup",
        "tape",
        "task",
        "tickets",
    )

    noun: ClassVar[str]  # how a refusal speaks of it

    def __init__(self, setup: runtime.Setup, call: C, parent: Action[Any] | None) -> None:
        self.setup = setup
        self.call = call
        self.parent = parent
        # The agent run that code inside this call is part of.
        self.task: Task = parent.task if parent else Task.outermost()
        self.recording = Recording(setup, self.task.workflow.memory)
        self.data: bytes | None = None  # the encoded input
        self.admission: Admission | None = None
        self.decision = OBSERVED
        self.awaits_approval = False
        self.refusal: PolicyDenied | None = None  # of something inside it, which its framework may swallow
        self.layers: dict[str, object] = {call.layer: call}
        self.tickets: dict[str, Ticket] = {}
        self.tape = None
        self.ended = False
        for host in runtime.hosts.get():
            host.adopt(self)

    # The steps of the path, in order.

    def open(self) -> None:
        try:
            self.data = encode(self.call.given())
        except Exception as error:
            report("reading a call", error)
        request = self.prepare()
        if request is not None:
            self.admit(request)
        try:
            self.describe()
            self.recording.start(self.span_name(), self.span_kind(), self.call.own_span())
        except Exception as error:
            report("starting a span", error)
        self.announce()

    def admit(self, request: Request, *, approved: bool = False, again: bool = False) -> None:
        if referee := self.setup.referee:
            self.admission = referee.admit(request, approved=approved, again=again)
            self.decision = self.admission.decision
            self.awaits_approval = self.decision.verdict == "approve" and not self.admission.charged
        self.recording.add(decision_attributes(self.decision))

    def announce(self) -> None:
        if self.admission and (self.decision.verdict != "allow" or self.admission.alarms):
            with contained("logging a decision"):
                self.recording.decided(self.decision, self.admission.request.name, self.admission.alarms)

    def approval_request(self) -> ApprovalRequest:
        assert self.admission
        assert self.setup.referee
        request = self.admission.request
        return ApprovalRequest(
            agent=request.actor.name,
            kind=request.kind,
            name=request.name,
            arguments=json.loads(encode(request.arguments or {})),
            rule=self.decision.rule,
            reason=self.decision.reason,
            scope=dict(self.task.scope),
            timeout=min(engine.policy.approval_timeout for engine in self.setup.referee.engines),
        )

    def answered(self, answer: Answer, shown: bytes) -> None:
        """Act on an approver's answer. Budgets may have run out during the wait, so decide once more."""
        assert self.admission
        request = self.admission.request
        if answer.outcome == "approved" and not reads_alike(encode(request.arguments), shown):
            answer = answer._replace(outcome="error")  # the arguments changed while the approver looked
        self.recording.add({semconv.APPROVAL_OUTCOME: answer.outcome})
        if answer.by:
            self.recording.add({semconv.APPROVAL_APPROVER: answer.by})
        if answer.outcome != "approved":
            subject = f"{self.subject()} (approval: {answer.outcome.replace('_', ' ')})"
            raise PolicyDenied(self.decision, subject)
        request.at = time.monotonic()
        self.admit(request, approved=True, again=True)
        if self.decision.blocks:
            self.announce()

    def clear(self) -> None:
        """The last step before the call runs."""
        if self.decision.blocks or self.awaits_approval:
            raise PolicyDenied(self.decision, self.subject())

    def activate(self) -> Tokens:
        return runtime.current.set(self), context.attach(self.inside())

    def inside(self) -> context.Context:
        span = self.recording.span
        return context.get_current() if span is trace.INVALID_SPAN else trace.set_span_in_context(span)

    def substitute(self) -> interceptors.Substitute | None:
        for interceptor in interceptors.installed:
            if found := interceptor.before(self):
                return found
        return None

    def finish(self, result: Any = None) -> Any:
        if self.ended:
            return result
        try:
            for interceptor in interceptors.installed:
                result = interceptor.after(self, result)
            result = self.conclude(result)
        except BaseException as error:
            self.fail(error)
            raise
        return result

    def fail(self, error: BaseException) -> BaseException:
        if not self.ended:
            ending = runtime.ending(error)
            if self.admission and self.call.hands_over(error):
                self.admission = replace(self.admission, charged=False)  # so that nothing is refunded
            with contained("recording an error"):
                if denial_in(error):
                    self.recording.failure(semconv.POLICY_DENIED)
                elif ending == "failed":
                    self.recording.failure(error_type(error), error)
                if self.tape:
                    self.tape.error(error, denial_in(error))
            self.close(ending)
        return error

    def close(self, ending: Ending) -> None:
        self.ended = True
        if self.admission and self.admission.charged and self.setup.referee:
            self.setup.referee.settle(self.admission, ending, time.monotonic())
        try:
            if ending in (semconv.INTERRUPTED, semconv.CANCELLED):
                self.recording.add({semconv.STOPPED: ending})
            if self.tape:
                self.tape.end(self, ending)
            self.recording.end()
        except Exception as error:
            report("ending a span", error)
        self.release()

    def release(self) -> None:
        """Drop the app's objects. A task or thread that outlives this call still refers to it."""
        self.call, self.layers, self.data, self.refusal = self.emptied(), {}, None, None
        if self.admission:
            self.admission.request.arguments = {}

    # What each kind of call fills in.

    def emptied(self) -> C:
        """The call without its input, and with only what later calls ask of it."""
        return self.call

    def prepare(self) -> Request | None:
        """The question for the policy, if this call has one."""
        return None

    def describe(self) -> None:
        """Set the attributes that the span starts with."""

    def span_name(self) -> str:
        return f"{self.recording.attributes[semconv.OPERATION]!s} {self.call.name}"

    def span_kind(self) -> SpanKind:
        return SpanKind.INTERNAL

    def subject(self) -> str:
        if self.admission and self.admission.request.kind == "delegate":
            return f"The delegation to {self.admission.request.name}"
        return f"The {self.noun} {self.call.name}"

    def joins(self, call: Call) -> bool:
        """Whether another layer's call, made directly inside this one, is this same call."""
        return False

    def rejoin(self, call: Call) -> None:
        """Hold the call to what that layer knows of it."""

    def conclude(self, result: Any) -> Any:
        outcome = self.read(result)
        self.close_with(outcome)
        return result

    # Shared by the kinds.

    def read(self, result: Any) -> Outcome:
        try:
            return self.call.read(result)
        except Exception as error:
            report("reading a result", error)
            return Outcome(result)

    def close_with(self, outcome: Outcome) -> None:
        if outcome.error:
            with contained("recording an error"):
                self.recording.failure(outcome.error)
        self.close("interrupted" if outcome.paused else "failed" if outcome.error else "ok")

    def describe_input(self, key: str, shown: bytes | None = None) -> None:
        attributes, task = self.recording.attributes, self.task
        if agent := task.agent:
            attributes[semconv.AGENT_NAME] = agent
        if task.actor.tainted:
            attributes[semconv.TAINTED] = True
        if "conversation" in task.scope:
            attributes[semconv.CONVERSATION_ID] = str(task.scope["conversation"])
        if self.data is None:
            return
        if semconv.INPUT_DIGEST not in attributes:
            attributes[semconv.INPUT_DIGEST] = digest(self.data)
        if task.workflow.results.marks and (found := task.workflow.results.found_in(self.data)):
            attributes[semconv.INPUT_RESULTS] = found
        if self.setup.capture.on:
            attributes[key] = self.recording.content(shown or self.data)
            if self.setup.capture.level == "replay":
                self.tape = Tape(self, self.data)

    def record_output(
        self, key: str, result: Any, outcome: Outcome, data: bytes, shown: bytes | None = None
    ) -> None:
        recording = self.recording
        attributes: Attributes = {semconv.OUTPUT_DIGEST: digest(data), semconv.OUTPUT_SIZE: len(data)}
        if outcome.attributes:
            attributes.update(recording.vetted(outcome.attributes))
        if self.setup.capture.on and recording.span.is_recording():
            attributes[key] = recording.content(shown or data)
        recording.add(attributes)
        if self.tape:
            self.tape.result(self, result, outcome, data)

    def note_carried(self, receiver: str, depth: int) -> tuple[str, ...]:
        """The protected items in the input that are not the receiver's own. Noted with capture off too."""
        memory = self.task.workflow.memory
        carried = memory.carried(self.data, receiver, depth) if memory.items else ()
        if carried:
            self.recording.add({semconv.CONTEXT_CARRIED: carried})
            if leaked := [item for item in carried if not self.setup.grants_context(receiver, item)]:
                self.recording.add({semconv.CONTEXT_LEAKED: leaked})
        return carried


def denial_in(error: BaseException) -> PolicyDenied | None:
    """The refusal behind an error. Frameworks and task groups wrap what is raised inside them."""
    suspects, seen = [error], set()
    while suspects:
        suspect = suspects.pop()
        if isinstance(suspect, PolicyDenied):
            return suspect
        if id(suspect) not in seen:
            seen.add(id(suspect))
            suspects += suspect.exceptions if isinstance(suspect, BaseExceptionGroup) else ()
            suspects += [suspect.__cause__] if suspect.__cause__ else ()
    return None


def broken_gate(error: Exception, call: Call) -> PolicyDenied:
    reason = f"The policy could not be applied ({type(error).__name__})."
    return PolicyDenied(
        Decision("deny", Check.ENGINE_ERROR.value, reason, enforced=True), f"The call {call.name}"
    )
