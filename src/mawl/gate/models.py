"""Model calls."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import takewhile
from typing import Any

from opentelemetry import context
from opentelemetry.context import Context
from opentelemetry.trace import SpanKind

from mawl import semconv
from mawl._internal import clock
from mawl._internal.diagnostics import contained, report
from mawl._internal.endings import Ending, ending_of
from mawl.content import encode, strings
from mawl.content.attachments import Reading, read
from mawl.content.history import EncodedHistory, History, encode_history
from mawl.gate import gated_tools, prompts, provenance
from mawl.gate.action import Action, nearest
from mawl.gate.calls import AgentCall, Attributes, Call, ModelCall, Outcome, RequestedCall, ToolCall
from mawl.gate.current import current
from mawl.gate.messages import field, listed
from mawl.gate.replay_record import tool_calls, tools_asked
from mawl.gate.span_writer import decision_attributes
from mawl.policy.request import Request
from mawl.usage import Usage, is_known

_STREAMING = context.create_key("mawl.model")
_UNREAD = Reading(b"")
_USUAL_REPLY = 800  # bytes, as in a first estimate
# In the JSON of a stream's piece, in any provider's form. Gemini's is JSON text inside that.
_TOOL_NAME = re.compile(rb'name\\?": ?\\?"([\w./:-]{1,200})')
_SAID = re.compile(rb'(?:arguments|content|delta|json|text|thinking)\\?": ?\\?"((?:[^"\\]|\\[^"])*+)')
_INSTRUCTING = tuple(b'"role":"%b"}' % role.encode() for role in semconv.INSTRUCTING)  # keys are sorted
_REPEAT_THE_REQUEST = ("response.created", "response.in_progress", "response.queued")


def in_progress() -> ModelAction | None:
    """The model call that a call made here would be another layer of.

    A stream may be opened in its consumer's task, where frameworks take only OpenTelemetry's context.
    """
    for action in context.get_value(_STREAMING), current.get():
        if isinstance(action, ModelAction) and not action.ended:
            return action
    return None


class ModelAction(Action[ModelCall]):
    __slots__ = (
        "_input",
        "billed",
        "is_held",
        "outside",
        "prompts",
        "requested",
        "restricts",
        "ruled",
        "streamed",
    )
    noun = "call to the model"
    prompts: Attributes  # written last, since a span cannot lose an attribute
    billed: dict[str, Usage]  # what each client below the framework has been told by the provider
    ruled: Sequence[str]  # the tools on offer that a rule is for, and that may be only schemas
    # Whether a rule is for a tool, if the app reads the reply itself. A model can name one not on offer.
    restricts: Callable[[str, bool], bool] | None
    streamed: int  # bytes of the reply's text so far, and one for each piece, where tokens are counted
    outside: Context  # OpenTelemetry's, where the call was made

    def joins(self, call: Call) -> bool:
        """An embedding inside a chat, such as a semantic cache's, is a call of its own."""
        alike = isinstance(call, ModelCall) and _embeds(call) == _embeds(self.call)
        return alike and self.layers.setdefault(call.layer, call) is call

    def reads_items(self) -> bool:
        return True

    def rejoin(self, call: Call) -> Request | None:
        """The client may know another model than the framework did: a fallback, or one behind an alias."""
        assert isinstance(call, ModelCall)
        self.call.provider = self.call.provider or call.provider  # prices depend on it
        known, span = {semconv.PROVIDER_NAME: call.provider, **(call.attributes or {})}, self.span
        if news := span.vetted({key: value for key, value in known.items() if key not in span.attributes}):
            span.add(news)
        if prompts.rendered.shelves and self.is_described:  # the client has the input as it is really sent
            with contained("recognising prompts"):
                if _size_of(sent := self._encoded(call)) > len("null"):
                    self.prompts = prompts.rendered.attributes(_searched(sent))
        if self.admission is None:
            return None
        request = self.admission.request
        carries = tuple(sorted({*request.carries, *self._carried_as_sent(call)}))
        if (call.name, carries) == (request.name, request.carries):
            return None
        return replace(request, name=call.name, provider=self.call.provider, carries=carries)

    def _carried_as_sent(self, call: ModelCall) -> tuple[str, ...]:
        """A framework may add to what it has shown, as when it reads a file that a message names."""
        actor = self.task.actor
        return self.carried(actor.name, actor.depth, self._encoded(call)) if actor.marks else ()

    def note_reply(self, call: ModelCall, result: Any) -> None:
        """A client's result has the model that answered and the whole usage. A framework's may not."""
        with contained("reading a result"):
            if self.is_described and isinstance(model := field(result, "model"), str):
                self.span.add({semconv.RESPONSE_MODEL: model})
            if (usage := call.billed(result)) and is_known(usage):
                self.billed[call.layer] = usage.plus(self.billed.get(call.layer))

    def _billed(self) -> Usage | None:
        """Clients that are built on one another report the same request, and the fullest account holds."""
        return max(self.billed.values(), key=lambda usage: sum(filter(None, usage[:2])), default=None)

    def switch(self, call: ModelCall, model: str) -> bool:
        """Have one of the call's layers send it to another model, and decide on that one."""
        if not call.switch(model):
            return False
        call.name = model
        if request := self.rejoin(call):
            self.decide_again(request)
        self.span.add({semconv.REQUEST_MODEL: model})
        self.span.otel.update_name(f"{self.call.operation} {model}")
        return True

    def prepare(self) -> Request:
        self.prompts, self.billed = {}, {}
        self._input: EncodedHistory | Reading | None = _UNREAD
        actor, enforcer = self.task.actor, self.setup.enforcer
        request = Request("model", self.call.name, actor, {}, None, self.span.started, self.task.scope)
        request.carries = self.carried(actor.name, actor.depth)
        request.provider = self.call.provider
        self.requested, self.is_held = (), False
        self.ruled = self._ruled(enforcer.restricts) if enforcer else ()
        self.streamed, self.restricts = 0, None
        if enforcer and enforcer.restricts_tools and self._is_read_by_app():
            self.restricts = enforcer.restricts
        if self.ruled or self.restricts:
            self.outside = context.get_current()
        measured = enforcer and (enforcer.needs.input_key or enforcer.needs.tokens or actor.run.allowance)
        if measured and (given := self.input):
            request.size = _size_of(given)
        return request

    def _is_read_by_app(self) -> bool:
        """And not by a framework, which runs only the tools that it has."""
        agent = nearest(self.parent)
        is_its_own = agent and isinstance(agent.call, AgentCall) and self.call.layer in agent.layers
        return not is_its_own and type(self.call).schemas is ModelCall.schemas

    def _is_ruled(self, tool: str) -> bool:
        if tool not in self.ruled:
            offered = self.call.offered() or ()
            if (
                tool in offered
                or tool.endswith("_call")
                or not (self.restricts and self.restricts(tool, True))
            ):
                return False
        return not gated_tools.includes(tool)

    def _schemas(self) -> Sequence[str]:
        call = self.call
        if (names := call.schemas()) is None:
            names = call.offered() or () if self._is_read_by_app() else ()
        outputs = call.output_tools() if names else ()
        return [name for name in names if name not in outputs]

    def _ruled(self, restricts: Callable[[str, bool], bool]) -> list[str]:
        names = [name for name in self._schemas() if name not in gated_tools.names and restricts(name, True)]
        return [name for name in names if restricts(name, False) or not self._is_forced(name)]

    def _is_forced(self, tool: str) -> bool:
        """Such a tool is taken for a structured answer, unless a rule names it."""
        return tool in strings(self.call.tool_choice())

    def holds_back(self, item: object) -> bool:
        enforcer, may_hold = self.setup.enforcer, (self.ruled or self.restricts) and not self.is_held
        is_counted = enforcer and (enforcer.needs.tokens or self.task.actor.run.allowance)
        # The Responses API's first events repeat the tools on offer, and its last ones the reply.
        if (may_hold or is_counted) and (kind := field(item, "type")) not in _REPEAT_THE_REQUEST:
            data = encode(item)
            if is_counted and not str(kind).endswith((".done", ".completed")):
                self.streamed += 1 + sum(map(len, _SAID.findall(data)))
            if may_hold:
                # Without its closing quote, which is escaped where a piece is still JSON text.
                named = [name for name in self.ruled if encode(name)[:-1] in data]
                self.is_held = any(
                    map(self._is_ruled, [*named, *map(bytes.decode, _TOOL_NAME.findall(data))])
                )
        return self.is_held

    def _requested(self, reply: Outcome) -> Iterator[ToolCall]:
        for part in tool_calls(reply):
            name, given = str(field(part, "name")), field(part, "arguments")
            if name.removesuffix("_call") in self.ruled:  # as of OpenAI's `shell`
                name = name.removesuffix("_call")
            if self._is_ruled(name):
                yield RequestedCall(
                    name, given if isinstance(given, Mapping) else {"input": given}, field(part, "id")
                )

    @property
    def input(self) -> EncodedHistory | Reading | None:
        """None if it cannot be read. A history is joined into one piece only for a replay."""
        if self._input is _UNREAD:
            try:
                self._input = self._encoded(self.call)
            except Exception as error:
                self._input = None
                report("reading a call", error, outcome="its input counts as unknown")
        return self._input

    def _encoded(self, call: Call) -> EncodedHistory | Reading:
        given = call.given()
        if not isinstance(given, History):
            return read(given)
        histories, key = self.task.actor.run.histories, (self.task.actor.name, type(call))
        if self.setup.capture.level != "replay" or self.task.actor.marks:
            histories[key] = history = encode_history(given, histories.get(key))
            return history
        # A recording takes in the whole history at each turn, so this work is kept for the next run too.
        recent, place = self.setup.recent_values, (self.place(), id(type(call)))
        if (earlier := histories.get(key)) is None and (kept := recent.get(place)):
            earlier = replace(kept, searched={})
        histories[key] = history = encode_history(given, earlier)
        recent.put(place, history, 4 * history.size)
        return history

    def encode_input(self) -> bytes | None:
        return given.data if (given := self.input) else None

    def describe(self) -> tuple[str, SpanKind]:
        call, span = self.call, self.span
        attributes = span.attributes = {
            semconv.OPERATION: call.operation,
            semconv.REQUEST_MODEL: call.name,
            **span.vetted({semconv.PROVIDER_NAME: call.provider, **(call.attributes or {})}),
            **decision_attributes(self.decision),
        }
        if call.streamed:
            attributes[semconv.REQUEST_STREAM] = True
        offered = None
        with contained("listing the tools offered"):
            if (offered := call.offered()) is not None:
                attributes[semconv.TOOLS_OFFERED] = offered = tuple(offered)
                if outputs := call.output_tools():  # a replay still matches on all of them
                    attributes[semconv.TOOLS_OFFERED] = tuple(name for name in offered if name not in outputs)
        if given := self.input:
            attributes[semconv.INPUT_SIZE] = _size_of(given)
        if isinstance(given, EncodedHistory):
            self._describe_history(given)
        else:
            self.describe_input(semconv.INPUT_MESSAGES)
        if self.replay_record and offered is not None:
            self.replay_record.fields["offered"] = offered
        return f"{call.operation} {call.name}", SpanKind.CLIENT

    def _describe_history(self, history: EncodedHistory) -> None:
        self.describe_caller()
        attributes, results = self.span.attributes, self.task.actor.run.results
        attributes[semconv.INPUT_DIGEST] = history.digest
        if (actor := self.task.actor).handed_off or actor.caller is not actor.parent:  # or handed back to
            instructions = takewhile(lambda message: message.endswith(_INSTRUCTING), history.messages)
            attributes[semconv.INSTRUCTIONS_SIZE] = sum(map(len, instructions))
        if results.marks and (found := results.found_in(history)):
            attributes[semconv.INPUT_RESULTS] = found
        if self.setup.capture.on:
            attributes[semconv.INPUT_MESSAGES] = text = self.span.history(history)
            self.start_replay_record(text)

    def before_running(self) -> None:
        if prompts.rendered.shelves and self.is_described and (given := self.input):
            with contained("recognising prompts"):
                self.prompts = prompts.rendered.attributes(_searched(given))
        if (tracker := self.tracker) and not _embeds(self.call):
            provenance.note_model(self)
            if tracker.expects_instructions(self.task.actor) and (given := self.input):
                with contained("reading instructions"):
                    tracker.note_instructions(self.task.actor, _messages(given))

    def inside(self) -> Context:
        return context.set_value(_STREAMING, self, super().inside())

    def check_result(self, result: Any) -> tuple[Any, Outcome]:
        outcome = self.read(result)
        if self.billed:
            outcome.usage = self._billed()
        if outcome.usage or not outcome.error:
            self._spend(outcome)
        if self.tracker:
            self.tracker.note_answer(self.task.actor, _words(outcome.value))
        if self.ruled or self.restricts:
            self.requested = list(self._requested(outcome))
        return result, outcome

    def record_result(self, result: Any, outcome: Outcome) -> None:
        self.record_output(semconv.OUTPUT_MESSAGES, result, outcome, read(outcome.value))
        if asked := tools_asked(outcome):
            self.span.add({semconv.TOOLS_REQUESTED: asked})
            unknown = [name for name in asked if name not in gated_tools.names]
            schemas = (name for name in self._schemas() if name in unknown) if unknown else ()
            if ungated := [n for n in schemas if not (self._is_forced(n) or gated_tools.includes(n))]:
                self.span.add({semconv.TOOLS_UNGATED: ungated})
        if self.span.attributes.get(semconv.RESPONSE_MODEL, self.call.name) == semconv.SCRIPTED_MODEL:
            self.span.add({semconv.MODEL_SCRIPTED: True})
        if self.setup.capture.on and not _embeds(self.call):
            self.task.last_said = _words(outcome.value)

    def check_error(self, error: BaseException) -> BaseException:
        if usage := self._billed():  # the provider has answered, and the framework could not use the reply
            self._spend(Outcome(usage=usage))
            self.span.add(self.span.tokens(usage))
        # A request that fails is not billed. One that is cut off is, and nobody learns for how much.
        elif self.streamed or ending_of(error) == "cancelled":
            self._spend(None)
        return error

    def before_ending(self, ending: Ending) -> None:
        if self.prompts and not self.decision.blocks:
            self.span.add(self.prompts)

    def emptied(self) -> ModelCall:
        self._input = None
        return ModelCall(self.call.name)

    def _spend(self, outcome: Outcome | None) -> None:
        enforcer, admission = self.setup.enforcer, self.admission
        if enforcer and admission and admission.charged:
            with contained("pricing a model call"):  # the estimate then stays
                admission.request.provider, usage = self.call.provider, outcome.usage if outcome else None
                size = None if is_known(usage) else self._reply_size(outcome)
                model = outcome and (outcome.attributes or {}).get(semconv.RESPONSE_MODEL)
                model = model or self.span.attributes.get(semconv.RESPONSE_MODEL)
                cost, estimated = enforcer.spend(admission, usage, clock.now(), size, model)
                if cost is not None:
                    self.span.add({semconv.COST_USD: cost})
                if estimated:
                    self.span.add({semconv.USAGE_ESTIMATED: True})

    def _reply_size(self, outcome: Outcome | None) -> int | None:
        if outcome:
            return max(len(read(outcome.value).data), self.streamed)
        if self.streamed > _USUAL_REPLY:
            self.span.add({semconv.OUTPUT_SIZE: self.streamed})
            return self.streamed
        return None


def _embeds(call: ModelCall) -> bool:
    return call.operation == semconv.EMBEDDINGS


def _size_of(given: EncodedHistory | Reading) -> int:
    return given.size if isinstance(given, EncodedHistory) else len(given.data)


def _searched(given: EncodedHistory | Reading) -> EncodedHistory | bytes:
    return given.data if isinstance(given, Reading) else given


def _messages(given: EncodedHistory | Reading) -> Iterable[Any]:
    if isinstance(given, EncodedHistory):
        return map(json.loads, given.messages)
    return listed(json.loads(given.data))


def _words(messages: Any) -> str | None:
    if not isinstance(messages, list):
        return None
    parts = (part for message in messages if isinstance(message, dict) for part in message.get("parts", ()))
    return " ".join(str(part["content"]) for part in parts if part.get("type") == "text") or None
