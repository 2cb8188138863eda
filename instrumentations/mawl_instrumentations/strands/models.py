"""Model calls. The gate sees the model's own chunks, so a replay streams as the real call did."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from opentelemetry.trace import Span
from strands.models import Model

from mawl import gate, semconv
from mawl.gate import Kept, aprogress, field, messages, native
from mawl.patching import Patcher, Proceed
from mawl_instrumentations.strands import LAYER, SCOPE
from mawl_instrumentations.strands.spans import ended_if_cancelled

Chunks = AsyncGenerator[Any, None]
_OUTPUT = "IMPORTANT: This StructuredOutputTool"  # a model gets only specs, and nothing else marks this one


@dataclass(kw_only=True, eq=False)
class Request(gate.ModelCall):
    model: Any
    conversation: Any
    system: str | None
    tools: Any = None
    layer: str = LAYER  # type: ignore[misc]

    def given(self) -> object:
        said = messages.content_parts(self.system)
        return gate.History(self.conversation, _message, [messages.message("system", said)] if said else [])

    def offered(self) -> Sequence[str]:
        return messages.tool_names(self.tools)

    def output_tools(self) -> Sequence[str]:
        return [spec["name"] for spec in self.tools or () if spec.get("description", "").startswith(_OUTPUT)]

    def read(self, result: Any) -> gate.Outcome:
        stop_reason, used = _last(result, "messageStop", "stopReason"), _last(result, "metadata", "usage")
        usage = gate.billing.bedrock(used)
        return messages.reply([messages.message("assistant", _assemble(result), stop_reason)], usage)

    def own_error(self, error: Exception, status: int | None) -> Exception:
        if not any(kind.__module__.startswith("strands.models.openai") for kind in type(self.model).__mro__):
            return error
        from mawl_instrumentations.openai.errors import client_error

        return client_error(error, status)

    def own_span(self) -> Span | None:
        return native.current(SCOPE, semconv.CHAT)


@dataclass(kw_only=True, eq=False)
class Extraction(Request):
    """`Model.structured_output`, which gives its object and no usage."""

    shape: type

    def read(self, result: Any) -> gate.Outcome:
        said = messages.text(result["output"].model_dump_json())
        return messages.reply([messages.message("assistant", [said], "stop")], None)

    def types(self) -> Iterable[object]:
        return [self.shape]


def _last(chunks: Sequence[Any], *path: str) -> Any:
    return next(filter(None, (field(chunk, *path) for chunk in reversed(chunks))), None)


def _assemble(chunks: Sequence[Any]) -> Iterator[messages.Part]:
    asked, deltas = None, []
    for chunk in chunks:
        asked = field(chunk, "contentBlockStart", "start", "toolUse") or asked
        deltas.append(field(chunk, "contentBlockDelta", "delta"))
        if "contentBlockStop" in chunk:
            if asked:
                arguments = _joined(deltas, "toolUse", "input") or "{}"
                yield messages.tool_call(asked["toolUseId"], asked["name"], arguments)
            if thought := _joined(deltas, "reasoningContent", "text"):
                yield messages.reasoning(thought)
            yield from messages.content_parts(_joined(deltas, "text"))
            asked, deltas = None, []


def _joined(deltas: Sequence[Any], *path: str) -> str:
    return "".join(field(delta, *path) or "" for delta in deltas)


def _message(message: Any) -> messages.Message:
    answers = any("toolResult" in block for block in message["content"])
    return messages.message("tool" if answers else message["role"], map(_part, message["content"]))


def _part(block: Any) -> messages.Part:
    if asked := block.get("toolUse"):
        return messages.tool_call(asked["toolUseId"], asked["name"], asked["input"])
    if answered := block.get("toolResult"):
        return messages.tool_response(answered["toolUseId"], answered["content"])
    if thought := field(block, "reasoningContent", "reasoningText", "text"):
        return messages.reasoning(thought)
    if "text" in block:
        return messages.text(block["text"])
    return messages.attachment(min(block, default="empty"), block)


def _name(model: Any) -> str:
    return str(field(model, "config", "model_id") or type(model).__name__)


def _layer(model: Any, method: str) -> str:
    """A model that hands its request on, to another model or to its own `stream`, makes one call."""
    return f"{LAYER}.{method}.{id(model)}" if gate.in_model_call() else LAYER


def _stream(proceed: Proceed, self: Any, messages: Any, tool_specs: Any, system_prompt: Any) -> Chunks:
    call = Request(_name(self), model=self, conversation=messages, system=system_prompt, tools=tool_specs)
    call.streamed, call.layer = True, _layer(self, "stream")
    return ended_if_cancelled(call, gate.astream(call, proceed, Kept()))


def _extract(proceed: Proceed, self: Any, output_model: type, prompt: Any, system_prompt: Any) -> Chunks:
    call = Extraction(_name(self), model=self, conversation=prompt, system=system_prompt, shape=output_model)
    call.layer = _layer(self, "structured_output")
    return aprogress(call, proceed, lambda event: "output" in event)


def cover(patch: Patcher, model: Any) -> None:
    patch.intercept_replaced(model, Model, "stream", _stream)
    patch.intercept_replaced(model, Model, "structured_output", _extract)


def install(patch: Patcher) -> None:
    patch.intercept_overrides(Model, "stream", _stream)
    patch.intercept_overrides(Model, "structured_output", _extract)
