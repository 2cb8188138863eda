"""The framework-neutral calls that adapters and decorators hand to the gate.

An adapter subclasses one to say how its framework hears a refusal and how to read its results.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, NamedTuple, TypeVar

from opentelemetry.trace import Span, SpanKind
from opentelemetry.util.types import AttributeValue

from mawl import semconv
from mawl._internal.endings import steering
from mawl.context.tasks import Task
from mawl.decisions import PolicyDenied
from mawl.gate.secrets import substitute
from mawl.usage import Usage

T = TypeVar("T")
Mode = Literal["return_to_caller", "pass_control"]
Attributes = dict[str, AttributeValue]
"""Further attributes for a call's span."""
# By name, what the app gave its framework with a turn, such as `deps`. Asked only with `capture="replay"`.
# `input` and `answer` are recorded whole, and of any other value only its fields.
Passed = Callable[[], Mapping[str, object]]


@dataclass(slots=True)
class Outcome:
    """What a framework's result says, with its wrapping taken off."""

    value: object = None  # a tool's result, an agent's answer, or a model's GenAI output messages
    error: str | None = None  # the type of a failure that the framework reports as a result
    usage: Usage | None = None
    attributes: Attributes | None = None  # never content
    paused: bool = False  # it waits for something, and will be called again
    attached: object = None  # what a tool gives the model besides its result


@dataclass(frozen=True, slots=True)
class Conversation:
    """A framework's own thread, session or context, of which a run is one turn."""

    framework: str  # the adapter's name
    id: str
    namespace: tuple[str, ...] = ()  # whatever else the framework tells two with one id apart by
    owner: object = None  # the object that holds it, if that is in memory: its ids mean nothing elsewhere
    resumed: bool = False  # the run goes on after a pause, and is no new turn
    has_id: bool = True  # false if it is only the messages that one object keeps


class State(NamedTuple):
    """Something of a framework's that a tool may write to, and that a replay must then put back."""

    name: str  # as a report speaks of it, such as "the run's context"
    value: Any  # a dict, a list or an object, which is changed in place
    classes: tuple[type, ...] = ()  # the framework's own, whose objects in it are data
    owner: object = None  # what holds it, if each write replaces `value` with a copy


class CannotServe(Exception):
    """A recorded call cannot stand in for this one. The message goes on from the call's name."""


@dataclass(slots=True, eq=False)
class Call:
    """What an adapter tells the gate of a call. Each kind of call is a subclass."""

    name: str

    # Who saw the call. One that several layers see is one span and one decision.
    layer: ClassVar[str] = "mawl"
    inert: ClassVar[bool] = False  # it runs nothing, so a replay lets it pass without a recording

    def given(self) -> object:
        """The input. An error here, as in `read`, costs the span some detail and nothing more."""
        return None

    def read(self, result: Any) -> Outcome:
        return Outcome(result)

    def refuse(self, denied: PolicyDenied) -> Any:
        """Return, or raise, what makes the framework show a refusal to the model and go on."""
        raise denied

    def report(self, error: Exception) -> Any:
        """The same for an injected fault. Most frameworks show both alike, by their text."""
        return self.refuse(error)  # type: ignore[arg-type]

    def hands_over(self, error: BaseException) -> bool:
        """Whether a pause means that the work goes on elsewhere. The call then stays charged."""
        return False

    def dump(self, result: Any) -> object:
        """What a replay needs of a result. `load` gets it back with the classes in `types` rebuilt."""
        return result

    def load(self, data: Any) -> Any:
        return data

    def types(self) -> Iterable[object]:
        """A tool's function, for its return annotation, and the framework's classes that results hold."""
        return ()

    def own_span(self) -> Span | None:
        """The framework's span for this call, if it makes one. The gate then adds to it and opens none."""
        return None


@dataclass(slots=True, eq=False)
class WorkflowCall(Call):
    """Control flow that holds agents together and is no agent itself. Hand-offs happen within one."""

    traced: bool = True  # false if it is only the plumbing of a delegation
    attributes: Attributes | None = None  # content only under the names in `semconv.CONTENT`
    conversation: Conversation | None = None
    human: object = None  # its input as text or messages. Without it, its first agent's is taken
    passed: Passed | None = None


@dataclass(slots=True, eq=False)
class AgentCall(Call):
    """One run of an agent. Inside another agent, it is a delegation."""

    task: object = None  # what it is asked, without ids or timestamps, so that equal tasks look equal
    description: str | None = None
    needs: Sequence[str] = ()
    mode: Mode | None = None
    handed_by: Task | None = None  # the agent that passed control to it, if the framework's routing knows
    approved: bool = False  # it is resumed, and any approval that its start needs was given before the pause
    kind: SpanKind = SpanKind.INTERNAL  # CLIENT and SERVER at the two ends of a call to another process
    attributes: Attributes | None = None  # never content
    conversation: Conversation | None = None
    human: object = None  # its input as text or messages, if `task` is not all a person's, or not all of that
    node: str | None = None  # the node of a graph that it is, which a policy may give to another agent
    passed: Passed | None = None

    def given(self) -> object:
        return self.task


@dataclass(slots=True, eq=False)
class ToolCall(Call):
    """A call of a tool, or a delegation made through one."""

    arguments: Mapping[str, object]  # as the tool will get them, defaults included
    call_id: str | None = None  # only if the model gave one
    target: str | None = None  # the agent that it starts, if the framework knows
    mode: Mode | None = None
    effects: tuple[str, ...] | None = None
    risk: str | None = None
    isolated: bool = False
    server: str | None = None  # an MCP server's address, or `SERVER_PENDING` from a framework
    hinted_effects: tuple[str, ...] | None = None
    definition: str | None = None
    attributes: Attributes | None = None  # never content
    secrets: Mapping[str, str] | None = None  # set by the gate: each granted reference, and its value

    def given(self) -> object:
        return self.arguments

    def reveal(self, arguments: T) -> T:
        """The framework's own arguments with `secret://` references resolved. Call the tool with these."""
        return substitute(arguments, self.secrets) if self.secrets else arguments

    def wrap(self, value: object) -> Any:
        """A plain value as this framework's result, for an overlay that answers in the tool's place."""
        return value

    # Asked only with `capture="replay"`.

    def state(self) -> Iterable[State]:
        return ()

    def written(self, dumped: Any) -> State | None:
        """The part of a dumped result that goes to the framework's state, as a dict."""
        return None

    def code(self) -> Iterable[object]:
        """The app's functions that the call runs. None among them stands for code that cannot be read."""
        return () if self.target else (next(iter(self.types()), None),)


class HandedOver(Exception):
    """Recorded, never raised: the app has been left to carry out a `RequestedCall`."""


steering[HandedOver] = "interrupted"


class RequestedCall(ToolCall):
    """A model's request for a tool that is only a schema. The gate makes these from a reply."""

    layer = "reply"
    inert = True

    def hands_over(self, error: BaseException) -> bool:
        return isinstance(error, HandedOver)


@dataclass(slots=True, eq=False)
class McpCall(Call):
    """An MCP request that is no tool call. Its `name` is the method."""

    server: str
    arguments: Mapping[str, object]
    subject: str | None = None  # a prompt's name
    attributes: Attributes | None = None  # content only under the names in `semconv.CONTENT`

    def given(self) -> object:
        return self.arguments


@dataclass(slots=True, eq=False)
class ModelCall(Call):
    """A request to the model `name`. Override `given` to translate its messages to the GenAI form."""

    provider: str | None = None
    streamed: bool = False
    attributes: Attributes | None = None  # never content
    operation: str = semconv.CHAT

    def __post_init__(self) -> None:
        if isinstance(self.provider, str):
            self.provider = semconv.PROVIDERS.get(self.provider, self.provider)

    def billed(self, result: Any) -> Usage | None:
        """The usage as the provider reported it, if this layer is a client. It overrules a framework's."""
        return None

    def offered(self) -> Sequence[str] | None:
        """The names of the tools that the model may choose from."""
        return None

    def output_tools(self) -> Sequence[str]:
        """Those of the offered tools that carry the answer. They do not count as unused permissions."""
        return ()

    def schemas(self) -> Sequence[str] | None:
        """Those of the offered tools that may be only schemas, which the app then carries out itself.

        None means all of them, unless the call is made by an agent of its own layer.
        """
        return None

    def tool_choice(self) -> object:
        """The request's setting that may force one tool, as libraries do for a structured answer."""
        return None

    def own_error(self, error: Exception, status: int | None) -> Exception:
        """An injected fault as this layer's own error: for an HTTP `status`, or else for no reply at all."""
        return error

    def switch(self, model: str) -> bool:
        """Send the request to another model, for `mawl replay --model`. False if this layer cannot."""
        return False

    def instruct(self, text: str) -> bool:
        """Add text to the system prompt that is sent, for an overlay. False if this layer cannot."""
        return False
