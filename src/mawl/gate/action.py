"""A call in progress. `path.py` takes it through the steps, and each kind of call fills them in."""

from __future__ import annotations

import json
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar, cast

from opentelemetry import context, trace
from opentelemetry.trace import SpanKind

from mawl import semconv
from mawl._internal import clock
from mawl._internal.contextmanagers import contextmanager
from mawl._internal.diagnostics import contained, report
from mawl._internal.endings import Ending
from mawl.approvals import Answer, ApprovalRequest
from mawl.content import digest, encode
from mawl.content.attachments import Reading, read
from mawl.content.history import EncodedHistory
from mawl.context import items
from mawl.context.tasks import Task
from mawl.decisions import Check, Decision, PolicyDenied
from mawl.gate import metrics
from mawl.gate.calls import AgentCall, Attributes, Call, ModelCall, Outcome, ToolCall
from mawl.gate.nodes import node_around
from mawl.gate.replay_record import ReplayRecord
from mawl.gate.runtime import Setup
from mawl.gate.span_writer import SpanWriter, decision_attributes
from mawl.policy.request import Request
from mawl.state import StateError

if TYPE_CHECKING:
    from mawl.policy.enforcer import Admission

C = TypeVar("C", bound=Call)
OBSERVED = Decision("allow")  # the decision when there is no policy

_OPERATIONS = (
    (ModelCall, (semconv.CHAT, semconv.REQUEST_MODEL)),
    (AgentCall, (semconv.INVOKE_AGENT, semconv.AGENT_NAME)),
    (Call, (semconv.EXECUTE_TOOL, semconv.TOOL_NAME)),
)


@dataclass(slots=True)
class PendingDelegation:
    """A requested delegation. The target agent consumes it on starting, so it is not charged twice."""

    caller: Task
    via: Action[ToolCall] | None  # the tool call that asked for it
    handed_off: bool
    asked: Request | None  # as it was put to the policy; None if it has yet to be


class Action(Generic[C]):
    """A call in progress, as an interceptor gets it: its `call`, its `decision` and its `task`."""

    __slots__ = (
        "__weakref__",
        "_data",
        "admission",
        "approval",
        "asked_model",
        "awaits_approval",
        "call",
        "decision",
        "ended",
        "is_described",
        "is_heard",
        "layers",
        "parent",
        "pending",
        "refusal",
        "replay_record",
        "setup",
        "span",
        "task",
        "timeout",
        "tracker",
        "unloaded",
    )

    noun: ClassVar[str]  # how a refusal speaks of it
    node: str | None = None  # the node of a graph that it is
    requested: Sequence[ToolCall] = ()  # what its result asks the app to do, and rules must first decide

    def __init__(self, setup: Setup, call: C, parent: Action[Any] | None) -> None:
        self.setup, self.call, self.parent = setup, call, parent
        self.task: Task = parent.task if parent else Task.outermost()  # that of the code inside this call
        self.layers: dict[str, Call] = {call.layer: call}  # the same call, as each layer has described it
        self._data: bytes | None = b""  # not yet encoded

        self.admission: Admission | None = None
        self.decision = OBSERVED
        self.awaits_approval = False
        self.approval: Answer | None = None
        self.timeout: tuple[float, Decision] | None = None
        self.refusal: PolicyDenied | None = None  # of something inside it, which its framework may swallow
        self.pending: dict[str, PendingDelegation] = {}  # by the target's name
        self.unloaded: StateError | None = None  # why the state that it depends on could not be read
        self.ended = False
        self.tracker = setup.enforcer and setup.enforcer.provenance
        self.is_heard = self.asked_model = False  # see `provenance.py`

        self.span = SpanWriter(setup, self.task.actor)
        self.is_described = False  # stays false for as long as nobody will read the span
        self.replay_record: ReplayRecord | None = None  # only with `capture="replay"`

    # What each kind of call fills in, in the order of the path.

    def joins(self, call: Call) -> bool:
        """Whether another layer's call, made directly inside this one, is this same call."""
        return False

    def rejoin(self, call: Call) -> Request | None:
        """The question for the policy, if what that layer knows of the call changes it."""
        return None

    def decide_again(self, request: Request) -> None:
        self.decide(request, again=True)
        self.report_decision()

    def reads_items(self) -> bool:
        """Whether its input is searched for protected items."""
        return False

    def depends_on_stored(self) -> bool:
        """Whether it cannot be decided without what other turns and processes have stored."""
        enforcer = self.setup.enforcer
        return bool(
            enforcer and self.reads_items() and (enforcer.needs.protected_items or self.task.actor.marks)
        )

    def wants_stored(self) -> bool:
        """Whether to read that now. Totals need not be: they are read as they are charged."""
        return self.depends_on_stored() or not all(one.tried for one in self.task.actor.stored)

    def replan(self) -> None:
        """The policy has been changed while it waited."""

    def prepare(self) -> Request | None:
        """The question for the policy, if this call has one."""
        return None

    def describe(self) -> tuple[str, SpanKind]:
        """Set the attributes that the span starts with, and return its name and kind."""
        raise NotImplementedError

    def before_running(self) -> None:
        """The call is allowed, and is about to run."""

    def inside(self) -> context.Context | None:
        """OpenTelemetry's context for the code inside the call, if it is not the current one."""
        otel = self.span.otel
        if self.span.recording or otel not in (trace.INVALID_SPAN, trace.get_current_span()):
            return trace.set_span_in_context(otel)
        return None

    def check_item(self, item: object, is_progress: bool) -> None:
        """A piece of a streamed result is about to reach the caller. Raise `PolicyDenied` if it may not."""

    def holds_back(self, item: object) -> bool:
        """Whether that piece, and all after it, must wait until the whole result has been decided."""
        return False

    def check_result(self, result: Any) -> tuple[Any, Outcome]:
        """The result to pass on, and what it says. Raise `PolicyDenied` if the caller may not have it."""
        return result, self.read(result)

    def record_result(self, result: Any, outcome: Outcome) -> None:
        """Put the result on the span. Called only if somebody will read that."""

    def check_error(self, error: BaseException) -> BaseException:
        """The error to pass on."""
        return error

    def before_ending(self, ending: Ending) -> None:
        """The call has ended, and its span is about to."""

    def emptied(self) -> C:
        """The call without its input, and with only what later calls ask of it."""
        return self.call

    # Deciding.

    @property
    def data(self) -> bytes | None:
        """The encoded input, or None if it cannot be read. It is encoded once, on first use."""
        if self._data == b"":
            try:
                self._data = self.encode_input()
            except Exception as error:
                self._data = None
                report("reading a call", error, outcome="its input counts as unknown")
        return self._data

    @property
    def input(self) -> EncodedHistory | Reading | None:
        """The same, in the form in which it is searched."""
        return None if self.data is None else read(self.call.given())

    def encode_input(self) -> bytes | None:
        return encode(self.call.given())

    def load(self) -> None:
        """Read its conversation's taint, protected items and hand-offs."""
        try:
            self.task.actor.load()
        except StateError as error:
            self.unloaded = error if self.depends_on_stored() else None

    def decide(self, request: Request, *, approved: bool = False, again: bool = False) -> None:
        """Ask the policy, which charges for the call if it may run. `again` replaces the last decision."""
        if enforcer := self.setup.enforcer:
            request.unloaded = self.unloaded
            admission = self.admission = enforcer.admit(request, approved, self.admission if again else None)
            self.decision = admission.decision
            self.awaits_approval = admission.decision.verdict == "approve" and not admission.charged
        if self.is_described:
            self.span.add(decision_attributes(self.decision))

    def refund(self) -> None:
        """Take back its charge, since it will not run after all."""
        if self.admission and self.setup.enforcer:
            self.setup.enforcer.refund(self.admission)

    def subject(self) -> str:
        if self.admission and self.admission.request.kind == "delegate":
            return f"The delegation to {self.admission.request.name}"
        return f"The {self.noun} {self.call.name}"

    def approval_request(self) -> ApprovalRequest:
        assert self.admission
        request = self.admission.request
        return ApprovalRequest(
            agent=request.actor.name,
            kind=request.kind,
            name=request.name,
            arguments=json.loads(encode(request.arguments or {})),
            rule=self.decision.rule,
            reason=self.decision.reason,
            scope=dict(self.task.scope),
            timeout=min(engine.policy.approval_timeout for engine in self.setup.engines),
        )

    @contextmanager
    def waiting(self) -> Iterator[None]:
        """A wait for a person, which no time budget is charged for."""
        actor, enforcer, began = self.task.actor, self.setup.enforcer, clock.now()
        assert enforcer
        enforcer.wait(actor, began, 1)
        try:
            yield
        finally:
            enforcer.wait(actor, now := clock.now(), -1)
            before = self.span.attributes.get(semconv.APPROVAL_SECONDS, 0.0)
            self.span.add({semconv.APPROVAL_SECONDS: cast(float, before) + now - began})

    @property
    def is_approved(self) -> bool:
        return self.approval is not None and self.approval.outcome == "approved"

    def note_approval(self, answer: Answer) -> None:
        self.approval = answer
        self.span.add(
            self.span.vetted({semconv.APPROVAL_OUTCOME: answer.outcome, semconv.APPROVAL_APPROVER: answer.by})
        )

    def carried(
        self, receiver: str, depth: int, given: EncodedHistory | Reading | None = None
    ) -> tuple[str, ...]:
        """The protected items in the input that are not the receiver's own. Noted with capture off too."""
        marks = self.task.actor.marks
        carried = items.carried(marks, given or self.input, receiver, depth) if marks else ()
        if carried:
            self.span.add({semconv.CONTEXT_CARRIED: carried})
            if leaked := [item for item in carried if self.setup.withholds(receiver, item)]:
                self.span.add({semconv.CONTEXT_LEAKED: leaked})
        return carried

    def read(self, result: Any) -> Outcome:
        try:
            return self.call.read(result)
        except Exception as error:
            report("reading a result", error)
            return Outcome(result)

    # Recording.

    def start_span(self) -> None:
        """Start the span with the decision on it, unless it is sure not to be sampled."""
        parent, setup = self.parent, self.setup
        if (
            parent
            and not parent.span.recording
            and setup.telemetry.leaves_out_children_of(parent.span.otel)
            and setup.capture.level != "replay"
            and not metrics.wanted()
        ):
            self.span.otel = parent.span.otel
        else:
            name, kind = self._describe()
            while parent and parent.span.otel is trace.INVALID_SPAN:
                parent = parent.parent
            self.span.enclosing = parent.span if parent else None
            self.span.start(name, kind, self.call.own_span())

    def _describe(self) -> tuple[str, SpanKind]:
        self.is_described = True
        if not (known := self.span.attributes):
            return self.describe()
        self.span.attributes = {}
        described = self.describe()
        self.span.attributes |= known  # what has happened to the call outranks how it began
        return described

    def report_decision(self) -> None:
        """Log a decision other than allow, and each alarm, and see that they are on record."""
        admission = self.admission
        if admission is None or (self.decision.verdict == "allow" and not admission.alarms):
            return
        with contained("logging a decision"):
            self.keep_on_record()
            caller = admission.request.actor
            agent = caller.name if len(caller.authority.chain) > 1 else self.task.agent
            self.span.log(self.decision, admission.alarms, call=admission.request.name, agent=agent)

    def keep_on_record(self) -> None:
        """Have this call written with those around it, even unsampled: a client can turn sampling off."""
        with self.task.actor.run.state.lock.current():  # calls side by side share those around them
            unwritten: list[Action[Any]] = []
            above = None
            for action in self.lineage():
                if action.span.kept or action.span.is_sampled:
                    above = action.span
                    break
                if not action.ended and action.span.otel is not trace.INVALID_SPAN:
                    unwritten.append(action)
            for action in reversed(unwritten):
                action.span.keep(*action._describe(), above)
                above = action.span

    def describe_input(self, key: str, shown: bytes | None = None, known_digest: str | None = None) -> None:
        """Set the attributes of a call's input, and of the agent that makes it."""
        self.describe_caller()
        data, attributes = self.data, self.span.attributes
        if data is None:
            return
        attributes[semconv.INPUT_DIGEST] = known_digest or digest(data)
        results = self.task.actor.run.results
        if results.marks and (found := results.found_in(data)):
            attributes[semconv.INPUT_RESULTS] = found
        if self.setup.capture.on:
            attributes[key] = text = self.span.content(shown or data)
            self.start_replay_record(None if shown else text)

    def describe_caller(self) -> None:
        attributes, task = self.span.attributes, self.task
        if len(task.actor.authority.chain) > 1:
            attributes[semconv.AGENT_NAME] = task.actor.name
        if (node := node_around(self.parent)) and not (
            node.agent or (self.parent and self.parent.node == node.name)
        ):
            attributes[semconv.NODE_CALLER] = node.name
        if task.actor.tainted:
            attributes[semconv.TAINTED] = True
        if "conversation" in task.scope:
            attributes[semconv.CONVERSATION_ID] = str(task.scope["conversation"])
        elif task.actor.turn:
            attributes[semconv.CONVERSATION_ID] = task.actor.turn.name.id

    def start_replay_record(self, redacted: str | None) -> None:
        """`redacted` is the whole input as it may be written, if that has been worked out."""
        if self.setup.capture.level == "replay" and self.replay_record is None:
            around = next(filter(None, (action.replay_record for action in self.lineage())), None)
            given = redacted or self.span.content(cast(bytes, self.data))
            self.replay_record = ReplayRecord(self.call, self.task, given, self.span, around)

    def record_output(
        self, key: str, result: Any, outcome: Outcome, output: Reading, shown: bytes | None = None
    ) -> None:
        if not outcome.paused or key != semconv.TOOL_RESULT:  # a tool's pause is no result
            self._describe_output(key, outcome, output, shown)
        if self.replay_record:
            self.replay_record.result(self.call, result, outcome, output.data)

    def _describe_output(self, key: str, outcome: Outcome, output: Reading, shown: bytes | None) -> None:
        span, (data, attachments) = self.span, output
        size = output.size if attachments else len(data)
        attributes: Attributes = {semconv.OUTPUT_DIGEST: digest(data), semconv.OUTPUT_SIZE: size}
        if outcome.attached is not None:
            beside = read(outcome.attached)
            attributes = {
                semconv.OUTPUT_DIGEST: digest(data + beside.data),
                semconv.OUTPUT_SIZE: size + beside.size,
            }
        if outcome.usage:
            attributes |= span.tokens(outcome.usage)
        if outcome.attributes:
            attributes |= span.vetted(outcome.attributes)
        if self.setup.capture.on:
            attributes[key] = span.content(shown or data)
        span.add(attributes)

    # Where it stands.

    def place(self) -> Hashable:
        """Equal for like calls of one agent in one conversation, and never for two customers'."""
        scope, actor = self.task.scope, self.task.actor
        whose = (str(scope.get(name)) for name in ("tenant", "user", "conversation"))
        turn = None if "conversation" in scope else actor.conversation
        return *whose, turn.name.id if turn else None, actor.name, type(self).__name__, self.call.name

    def lineage(self) -> Iterator[Action[Any]]:
        """This call, and all those around it."""
        action: Action[Any] | None = self
        while action:
            yield action
            action = action.parent

    def surroundings(self) -> Iterator[Action[Any]]:
        """This call and those around it, as far as the nearest tool call or agent."""
        for action in self.lineage():
            yield action
            if isinstance(action.call, ToolCall | AgentCall):
                break

    def release(self) -> None:
        """Drop the app's objects. A task or thread that outlives this call still refers to it."""
        self.call, self.layers, self._data, self.refusal = self.emptied(), {}, None, None
        if self.admission:
            self.admission.request.arguments = {}
            self.admission.request.found = self.admission.begun = None
        if self.parent is None:
            self.task.actor.run.histories.clear()


class Undecided(Action[Call]):
    """A call of any kind that could not be put to the policy, or that would not be."""

    __slots__ = ()

    def describe(self) -> tuple[str, SpanKind]:
        operation, key = next(names for kind, names in _OPERATIONS if isinstance(self.call, kind))
        self.describe_caller()
        self.span.attributes |= {semconv.OPERATION: operation, key: self.call.name}
        self.span.attributes |= decision_attributes(self.decision)
        if self.decision.rule != Check.ENGINE_ERROR:
            self.span.attributes[semconv.UNGATED] = "unseen"
        return f"{operation} {self.call.name}", SpanKind.INTERNAL


def nearest(action: Action[Any] | None) -> Action[Any] | None:
    """The tool call or agent that an action is in, or else the outermost call around it."""
    return [*action.surroundings()][-1] if action else None


def leave_for_sibling(origin: Action[Any], target: str, delegation: PendingDelegation) -> None:
    """A hand-off's target starts beside the agent that handed off, so it is expected around that agent."""
    agent = next((action for action in origin.lineage() if isinstance(action.call, AgentCall)), origin)
    if place := nearest(agent.parent):
        place.pending[target] = delegation
