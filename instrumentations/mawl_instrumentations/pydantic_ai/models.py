"""Model calls."""

from __future__ import annotations

import copy
from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from opentelemetry import trace
from pydantic_ai import RunContext
from pydantic_ai import messages as native
from pydantic_ai.exceptions import ModelAPIError, ModelHTTPError
from pydantic_ai.models import Model, ModelRequestContext
from pydantic_ai.models.instrumented import InstrumentedModel
from pydantic_ai.models.wrapper import WrapperModel

from mawl import gate, semconv
from mawl.gate import messages
from mawl.patching import Patcher, Proceed
from mawl_instrumentations.pydantic_ai import LAYER, SPAN_ATTRIBUTES, sync_streams
from mawl_instrumentations.pydantic_ai.spans import native_span

Handler = Callable[[ModelRequestContext], Awaitable[native.ModelResponse]]

# Its names for the rest of `Usage`. Earlier releases have only some of them.
_PARTS = ("cache_read_tokens", "output_reasoning_tokens", *gate.Usage._fields[4:-2], "storage_searches")


@dataclass(kw_only=True, eq=False)
class Request(gate.ModelCall):
    context: ModelRequestContext

    layer: ClassVar[str] = LAYER

    def given(self) -> object:
        history = self.context.messages
        instructions = messages.field(history[-1], "instructions") if history else None
        system = [messages.message("system", [messages.text(instructions)])] if instructions else []
        return gate.History(history, _translate, system)

    def offered(self) -> Sequence[str]:
        parameters = self.context.model_request_parameters
        return [tool.name for tool in (*parameters.function_tools, *parameters.output_tools)]

    def output_tools(self) -> Sequence[str]:
        return [tool.name for tool in self.context.model_request_parameters.output_tools]

    def schemas(self) -> Sequence[str]:
        return ()

    def switch(self, model: str) -> bool:
        if named := "_model_name" in vars(self.context.model):
            self.context.model = copy.copy(self.context.model)
            vars(self.context.model)["_model_name"] = model
        return named

    def instruct(self, text: str) -> bool:
        sent = self.context.model_request_parameters
        parts = [*(sent.instruction_parts or ()), native.InstructionPart(text)]
        self.context.model_request_parameters = replace(sent, instruction_parts=parts)
        return True

    def read(self, result: native.ModelResponse) -> gate.Outcome:
        used = result.usage
        parts = (vars(used).get(name) or None for name in _PARTS)
        usage = gate.Usage(used.input_tokens, used.output_tokens, *parts)
        return messages.reply(
            list(_translate(result)),
            usage if used.input_tokens or used.output_tokens else None,  # zero is its word for unknown
            model=result.model_name,
            response_id=result.provider_response_id,
        )

    def own_error(self, error: Exception, status: int | None) -> Exception:
        return (
            ModelHTTPError(status, self.name, str(error)) if status else ModelAPIError(self.name, str(error))
        )

    def dump(self, result: native.ModelResponse) -> object:
        return native.ModelMessagesTypeAdapter.dump_python([result], mode="json")[0]

    def load(self, data: Any) -> native.ModelMessage:
        return native.ModelMessagesTypeAdapter.validate_python([data])[0]

    def own_span(self) -> trace.Span | None:
        return native_span(semconv.CHAT)


def _translate(item: native.ModelMessage) -> Iterator[messages.Message]:
    if isinstance(item, native.ModelResponse):
        yield messages.message("assistant", map(_said, item.parts), item.finish_reason)
        return
    for part in item.parts:
        content = messages.field(part, "content")
        if call_id := messages.field(part, "tool_call_id"):
            yield messages.message("tool", [messages.tool_response(call_id, content)])
        elif content is not None:  # the others are the framework's own bookkeeping
            role = "system" if isinstance(part, native.SystemPromptPart) else "user"
            yield messages.message(role, messages.content_parts(content))


def _said(part: native.ModelResponsePart) -> messages.Part:
    if isinstance(part, native.TextPart):
        return messages.text(part.content)
    if isinstance(part, native.ThinkingPart):
        return messages.reasoning(part.content)
    if isinstance(part, native.BaseToolCallPart):
        return messages.tool_call(part.tool_call_id, part.tool_name, part.args)
    return messages.attachment(part.part_kind, messages.field(part, "content"))


async def request(ctx: RunContext[Any], sent: ModelRequestContext, handler: Handler) -> native.ModelResponse:
    if isinstance(sent.model, InstrumentedModel):
        return await _in_native_span(ctx, sent, sent.model, handler)
    parameters: Any = sent.model_request_parameters
    for tool in parameters.native_tools if hasattr(parameters, "native_tools") else parameters.builtin_tools:
        gate.unseen(
            f"Pydantic AI's {tool.kind} tool, which runs at the provider", hosted=tool.kind, definition=tool
        )
    streamed, attributes = bool(messages.field(sent, "streaming")), (ctx.metadata or {}).get(SPAN_ATTRIBUTES)
    call = Request(sent.model.model_name, sent.model.system, streamed, attributes, context=sent)
    return await gate.arun(call, lambda: sync_streams.noting(handler, sent))


async def _in_native_span(
    ctx: RunContext[Any], sent: ModelRequestContext, model: InstrumentedModel, handler: Handler
) -> native.ModelResponse:
    """Older releases open their span in a wrapper of the model. The gate has to be inside it to add to it."""
    bare = copy.copy(sent)
    bare.model = model.wrapped
    gated = _Redirected(model.wrapped, lambda: request(ctx, bare, handler))
    instrumented = InstrumentedModel(gated, model.instrumentation_settings)
    return await instrumented.request(sent.messages, sent.model_settings, sent.model_request_parameters)


class _Redirected(WrapperModel):
    def __init__(self, wrapped: Model, send: Callable[[], Awaitable[native.ModelResponse]]) -> None:
        super().__init__(wrapped)
        self._send = send

    async def request(self, *_: Any, **__: Any) -> native.ModelResponse:
        return await self._send()


class _Attempt(gate.ModelCall):
    """The call as one model gets it. A fallback or a hook may have chosen another than the agent's."""

    @property
    def layer(self) -> str:  # type: ignore[override]
        return f"{LAYER}.model.{id(self)}"  # each attempt joins the call, however many there are


async def _decide(model: Model, attributes: Any = None) -> None:
    if gate.in_model_call():
        passage = await gate.abegin(_Attempt(model.model_name, model.system, attributes=attributes))
        passage.finish()


async def _attempt(proceed: Proceed, self: Model) -> Any:
    await _decide(self)
    return await proceed()


class _StreamedAttempt:
    def __init__(self, proceed: Proceed, model: Model) -> None:
        self._stream, self._model = proceed(), model

    async def __aenter__(self) -> Any:
        await _decide(self._model, {semconv.REQUEST_STREAM: True})
        return await self._stream.__aenter__()

    async def __aexit__(self, *ending: Any) -> Any:
        return await self._stream.__aexit__(*ending)


def install(patch: Patcher) -> None:
    patch.intercept_overrides(Model, "request", _attempt)
    patch.intercept_overrides(Model, "request_stream", lambda proceed, self: _StreamedAttempt(proceed, self))
