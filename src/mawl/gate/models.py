"""Model calls."""

from __future__ import annotations

import time
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from opentelemetry import context
from opentelemetry.context import Context
from opentelemetry.trace import SpanKind

from mawl import semconv
from mawl.content import encode
from mawl.diagnostics import contained
from mawl.gate import prompts, runtime
from mawl.gate.action import Action
from mawl.gate.calls import Attributes, Call, ModelCall, Usage
from mawl.policy.request import Request

if TYPE_CHECKING:
    from mawl.policy.referee import Ending

UNKNOWN = Usage(None, None)
_STREAMING = context.create_key("mawl.model")


def in_progress() -> ModelAction | None:
    """A stream may be opened in its consumer's task, where frameworks take only OpenTelemetry's context."""
    action = context.get_value(_STREAMING)
    return action if isinstance(action, ModelAction) and not action.ended else None


def is_under_way() -> bool:
    """Whether a model call made here would be part of one that has already been brought to the gate."""
    here = in_progress() or runtime.current.get()
    return isinstance(here, ModelAction) or any(host.awaits_model() for host in runtime.hosts.get())


class ModelAction(Action[ModelCall]):
    __slots__ = ("prompts",)
    noun = "call to the model"

    def emptied(self) -> ModelCall:
        return ModelCall(self.call.name)

    def prepare(self) -> Request:
        self.prompts: Attributes = {}  # written last, since a span cannot lose an attribute
        actor = self.task.actor
        request = Request("model", self.call.name, actor, {}, at=time.monotonic(), context=self.task.scope)
        request.carries = self.note_carried(actor.name, actor.depth)
        request.size = len(self.data or b"")
        return request

    def describe(self) -> None:
        call, attributes = self.call, self.recording.attributes
        attributes[semconv.OPERATION] = semconv.CHAT
        attributes[semconv.REQUEST_MODEL] = call.name
        attributes.update(
            self.recording.vetted({semconv.PROVIDER_NAME: call.provider, **(call.attributes or {})})
        )
        if call.streamed:
            attributes[semconv.REQUEST_STREAM] = True
        if self.data is not None:
            attributes[semconv.INPUT_SIZE] = len(self.data)
        with contained("listing the tools offered"):
            if (offered := call.offered()) is not None:
                attributes[semconv.TOOLS_OFFERED] = tuple(offered)
        self.describe_input(semconv.INPUT_MESSAGES)

    def clear(self) -> None:
        super().clear()
        if prompts.rendered.shelves and self.data:
            with contained("recognising prompts"):
                self.prompts = prompts.rendered.attributes(self.data)

    def inside(self) -> Context:
        return context.set_value(_STREAMING, self, super().inside())

    def span_kind(self) -> SpanKind:
        return SpanKind.CLIENT

    def joins(self, call: Call) -> bool:
        return isinstance(call, ModelCall) and self.layers.setdefault(call.layer, call) is call

    def rejoin(self, call: Call) -> None:
        """The client may know another model than the framework did: a fallback, or one behind an alias."""
        assert isinstance(call, ModelCall)
        self.call.provider = self.call.provider or call.provider  # prices depend on it
        known = {semconv.PROVIDER_NAME: call.provider, **(call.attributes or {})}
        self.recording.add(
            self.recording.vetted({k: v for k, v in known.items() if k not in self.recording.attributes})
        )
        if prompts.rendered.shelves:  # the client has the input as it is really sent
            with contained("recognising prompts"):
                if given := call.given():
                    self.prompts = prompts.rendered.attributes(encode(given))
        referee, admission = self.setup.referee, self.admission
        if referee and admission and call.name != admission.request.name:
            with self.task.actor.run.ledger.lock:
                referee.refund(admission)
                self.admit(replace(admission.request, name=call.name), again=True)
            self.announce()

    def switch(self, call: ModelCall, model: str) -> bool:
        """Have one of the call's layers send it to another model, and decide on that one."""
        if not call.switch(model):
            return False
        call.name = model
        self.rejoin(call)
        self.recording.add({semconv.REQUEST_MODEL: model})
        self.recording.span.update_name(f"{semconv.CHAT} {model}")
        return True

    def conclude(self, result: Any) -> Any:
        outcome = self.read(result)
        if outcome.usage or not outcome.error:
            self._spend(outcome.usage or UNKNOWN)
        with contained("recording a model's reply"):
            if outcome.usage:
                self.recording.tokens(outcome.usage)
            self.record_output(semconv.OUTPUT_MESSAGES, result, outcome, encode(outcome.value))
            if (
                self.recording.attributes.get(semconv.RESPONSE_MODEL, self.call.name)
                == semconv.SCRIPTED_MODEL
            ):
                self.recording.add({semconv.MODEL_SCRIPTED: True})
            if self.setup.capture.on:
                self.task.last_said = _words(outcome.value)
        self.close_with(outcome)
        return result

    def fail(self, error: BaseException) -> BaseException:
        # A request that fails is not billed. One that is abandoned is, and nobody learns for how much.
        if not self.ended and runtime.ending(error) == "cancelled":
            self._spend(UNKNOWN)
        return super().fail(error)

    def close(self, ending: Ending) -> None:
        if self.prompts and not self.decision.blocks:
            with contained("recording prompts"):
                self.recording.add(self.prompts)
        super().close(ending)

    def _spend(self, usage: Usage) -> None:
        if self.setup.referee and self.admission and self.admission.charged:
            with contained("pricing a model call"):  # the referee has by then booked the cost as unknown
                cost = self.setup.referee.spend(self.admission.request, self.call.provider, *usage[:3])
                if cost is not None:
                    self.recording.add({semconv.COST_USD: cost})


def _words(messages: Any) -> str | None:
    if not isinstance(messages, list):
        return None
    parts = (part for message in messages if isinstance(message, dict) for part in message.get("parts", ()))
    return " ".join(str(part["content"]) for part in parts if part.get("type") == "text") or None
