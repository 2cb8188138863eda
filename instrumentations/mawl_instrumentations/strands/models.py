"""Model calls. The gate sees the model's own chunks, so a replay streams as the real call did."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import wrapt
from opentelemetry.trace import Span
from strands.telemetry.metrics import _total_prompt_tokens

from mawl import gate, semconv
from mawl.gate import Kept, aprogress, field, messages, native
from mawl.patching import Patcher
from mawl_instrumentations.strands import LAYER, SCOPE

Chunks = AsyncGenerator[Any, None]


@dataclass(kw_only=True, eq=False)
class Request(gate.ModelCall):
    model: Any
    conversation: Any
    system: str | None
    tools: Any = None

    layer: ClassVar[str] = LAYER

    def given(self) -> object:
        said = messages.content_parts(self.system)
        return gate.History(self.conversation, _message, [messages.message("system", said)] if said else [])

    def offered(self) -> Sequence[str]:
        return messages.tool_names(self.tools)

    def read(self, result: Any) -> gate.Outcome:
        stop_reason, used = _last(result, "messageStop", "stopReason"), _last(result, "metadata", "usage")
        usage = used and gate.Usage(
            _total_prompt_tokens(used), used["outputTokens"], used.get("cacheReadInputTokens") or None
        )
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
    return messages.text(block["text"]) if "text" in block else {"type": min(block, default="empty")}


class Gated(wrapt.ObjectProxy):  # type: ignore[type-arg]
    def stream(self, conversation: Any, tools: Any, system: Any, **options: Any) -> Chunks:
        model = self.__wrapped__
        call = Request(_name(model), model=model, conversation=conversation, system=system, tools=tools)
        call.streamed = True
        return gate.astream(call, lambda: model.stream(conversation, tools, system, **options), Kept())

    def structured_output(self, shape: type, conversation: Any, **options: Any) -> Chunks:
        model, system = self.__wrapped__, options.get("system_prompt")
        call = Extraction(_name(model), model=model, conversation=conversation, system=system, shape=shape)
        return aprogress(
            call, lambda: model.structured_output(shape, conversation, **options), lambda e: "output" in e
        )


def _name(model: Any) -> str:
    return str(field(model, "config", "model_id") or type(model).__name__)


def _proxy(wrapped: Callable[..., None], proxy: Any, args: Any, kwargs: Any) -> None:
    wrapped(*args, **kwargs)
    proxy._model = Gated(proxy._model)


def install(patch: Patcher) -> None:
    patch.wrap("strands.models._model_proxy:ModelProxy.__init__", _proxy)
